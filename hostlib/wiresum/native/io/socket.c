#include "io/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <string.h>

#include "io/monotonic.h"

#define FULL_SOCKET_WAIT_MS 20

typedef union {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
} socket_address;

bool ws_set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

/* A switch cannot sum fragments. Tunnels find their own MTUs, so for them the kernel's must not
 * count, which anybody can lower by ICMP. */
static void forbid_fragments(int fd, bool is_connected) {
    ws_set_option(fd, SOL_IP, IP_MTU_DISCOVER, is_connected ? IP_PMTUDISC_DO : IP_PMTUDISC_PROBE);
    ws_set_option(fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    ws_set_option(fd, SOL_IPV6, IPV6_DONTFRAG, 1);
}

ws_socket ws_socket_prepare(int fd) {
    socket_address peer;
    ws_socket socket = {.fd = fd,
                        .is_connected = !getpeername(fd, &peer.any, &(socklen_t){sizeof peer}),
                        .can_segment = ws_set_option(fd, SOL_UDP, UDP_SEGMENT, 0)};
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &socket.family, &(socklen_t){sizeof socket.family});
    forbid_fragments(fd, socket.is_connected);
    return socket;
}

/* A full buffer is congestion, not a fault. */
void ws_socket_note_error(ws_socket *socket, int error) {
    if (error == EAGAIN || error == EINTR) return;
    socket->error = error;
    socket->error_at = ws_monotonic_now();
}

bool ws_socket_await_room(const ws_socket *socket) {
    return poll(&(struct pollfd){socket->fd, POLLOUT, 0}, 1, FULL_SOCKET_WAIT_MS) > 0;
}

void ws_ask_to_segment(struct msghdr *message, ws_controls *controls, uint16_t each) {
    *controls = (ws_controls){0};
    message->msg_control = controls;
    message->msg_controllen = CMSG_SPACE(sizeof each);
    struct cmsghdr *option = CMSG_FIRSTHDR(message);
    option->cmsg_level = SOL_UDP;
    option->cmsg_type = UDP_SEGMENT;
    option->cmsg_len = CMSG_LEN(sizeof each);
    memcpy(CMSG_DATA(option), &each, sizeof each);
}

bool ws_read_control(struct msghdr *message, int level, int type, void *value, size_t bytes) {
    for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each; each = CMSG_NXTHDR(message, each)) {
        if (each->cmsg_level != level || each->cmsg_type != type) continue;
        memcpy(value, CMSG_DATA(each), bytes);
        return true;
    }
    return false;
}

size_t ws_datagram_bytes(struct msghdr *message, size_t total) {
    int each;
    return ws_read_control(message, SOL_UDP, UDP_GRO, &each, sizeof each) ? (size_t)each : total;
}

/* Returns the address's length, or 0 if the socket cannot reach its family. */
static socklen_t convert(const ws_socket *socket, const ws_udp_address *from, socket_address *to) {
    *to = (socket_address){.ipv6.sin6_family = socket->family};
    memcpy(&to->ipv6.sin6_port, from->port, sizeof from->port);
    if (socket->family == AF_INET6) {
        memcpy(&to->ipv6.sin6_addr, from->ip, sizeof from->ip);
        return sizeof to->ipv6;
    }
    memcpy(&to->ipv4.sin_addr, from->ip + 12, sizeof to->ipv4.sin_addr);
    return ws_is_ipv4(from) ? sizeof to->ipv4 : 0;
}

/* Returns the errno, or 0. */
static int send_to(ws_socket *socket, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                   size_t each) {
    socket_address address;
    ws_controls controls;
    struct msghdr message = {.msg_name = &address,
                             .msg_namelen = convert(socket, to, &address),
                             .msg_iov = &(struct iovec){(void *)bytes, length},
                             .msg_iovlen = 1};
    if (!message.msg_namelen) return EAFNOSUPPORT;
    if (length > each) ws_ask_to_segment(&message, &controls, each);
    while (sendmsg(socket->fd, &message, MSG_DONTWAIT) < 0)
        if (errno != EAGAIN || !ws_socket_await_room(socket)) return errno;
    return 0;
}

void ws_socket_send_burst(void *context, const ws_udp_address *to, const uint8_t *bytes,
                          size_t length, size_t each) {
    ws_socket *socket = context;
    bool is_whole = socket->can_segment || length <= each;
    int error = is_whole ? send_to(socket, to, bytes, length, each) : 0;
    if (!is_whole || (length > each && (error == EIO || error == EINVAL))) {
        error = 0;
        for (size_t start = 0; start < length && !error; start += each)
            error = send_to(socket, to, bytes + start, ws_smaller(length - start, each), each);
        if (!error) socket->can_segment = false;
    }
    /* Trying sizes that are too large is how a tunnel finds its MTU. */
    if (error && error != EMSGSIZE) ws_socket_note_error(socket, error);
}
