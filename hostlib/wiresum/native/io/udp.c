#define _GNU_SOURCE
#include "io/udp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "io/monotonic.h"
#include "io/splicer.h"

#define SOCKET_BUFFER_BYTES (8 << 20)
#define READS 32
#define READ_BYTES 65536
/* More whole bursts than this would leave the cache before their turn. */
#define LONG_READS 3
/* A burst is datagrams of one length, which the kernel takes in one piece and cuts up late. */
#define BURSTS 64
#define BURST_BYTES 65000
#define BURST_DATAGRAMS 64
#define QUEUE_BYTES (2 * BURST_BYTES)
/* A shorter burst is cheaper to copy than to splice. */
#define SPLICED_FROM_BYTES 24000
/* The kernel charges a lone datagram for a buffer that is a power of two, and this much more. */
#define RECORD_BYTES 256
#define LATENESS_READS 128
/* A longer wait is mostly behind earlier datagrams, which a larger window would only add to. */
#define MOST_LATENESS (8 * WS_MILLISECOND)
#define FULL_SOCKET_WAIT_MS 20

typedef struct {
    _Alignas(struct cmsghdr)
        uint8_t bytes[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct timespec))];
} control_buffer;

typedef union {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
} socket_address;

typedef struct {
    const uint8_t *bytes;
    size_t length, count;
    bool is_lent;
} burst;

struct ws_udp {
    int socket, family;
    size_t buffer_bytes; /* As the kernel counts them. */
    int error;
    ws_time error_at;
    bool can_segment;
    ws_time lateness;
    unsigned burst_count;
    size_t queued_bytes;
    burst bursts[BURSTS];
    uint8_t queue[QUEUE_BYTES + WS_HEADER_BYTES + WS_MAX_PAYLOAD];
    ws_splicer splicer;

    bool last_read_was_long;
    struct mmsghdr reads[READS];
    struct iovec read_parts[READS];
    control_buffer read_controls[READS];
    _Alignas(64) uint8_t read_buffers[READS][READ_BYTES];
};

static bool set_option(int socket, int level, int name, int value) {
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

/* Only root may pass the system's limit. Returns what was granted. */
static size_t enlarge_buffer(int socket, int forced, int capped) {
    if (!set_option(socket, SOL_SOCKET, forced, SOCKET_BUFFER_BYTES))
        set_option(socket, SOL_SOCKET, capped, SOCKET_BUFFER_BYTES);
    int granted = SOCKET_BUFFER_BYTES;
    getsockopt(socket, SOL_SOCKET, capped, &granted, &(socklen_t){sizeof granted});
    return granted;
}

/* A switch cannot sum fragments. Tunnels find their own MTUs, so for them the kernel's must not
 * count, which anybody can lower by ICMP. */
static void forbid_fragments(int socket, bool is_connected) {
    set_option(socket, SOL_IP, IP_MTU_DISCOVER, is_connected ? IP_PMTUDISC_DO : IP_PMTUDISC_PROBE);
    set_option(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    set_option(socket, SOL_IPV6, IPV6_DONTFRAG, 1);
}

ws_udp *ws_udp_new(int socket) {
    ws_udp *udp = aligned_alloc(_Alignof(ws_udp), sizeof *udp);
    if (!udp) return NULL;
    memset(udp, 0, offsetof(ws_udp, read_buffers));
    ws_splicer_open(&udp->splicer, socket);
    udp->socket = socket;
    udp->buffer_bytes = enlarge_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF);
    enlarge_buffer(socket, SO_SNDBUFFORCE, SO_SNDBUF);
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &udp->family, &(socklen_t){sizeof udp->family});
    socket_address peer;
    bool is_connected = !getpeername(socket, &peer.any, &(socklen_t){sizeof peer});
    forbid_fragments(socket, is_connected);
    if (!is_connected) set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_option(socket, SOL_UDP, UDP_GRO, 1);
    udp->can_segment = set_option(socket, SOL_UDP, UDP_SEGMENT, 0);
    for (int i = 0; i < READS; i++) {
        udp->read_parts[i] = (struct iovec){udp->read_buffers[i], READ_BYTES};
        udp->reads[i].msg_hdr = (struct msghdr){
            .msg_iov = &udp->read_parts[i], .msg_iovlen = 1, .msg_control = &udp->read_controls[i]};
    }
    return udp;
}

void ws_udp_free(ws_udp *udp) {
    if (udp) ws_splicer_close(&udp->splicer);
    free(udp);
}

void ws_udp_update(const ws_udp *udp, ws_transport *transport, unsigned blocks, unsigned shares) {
    size_t charged = 2u << (31 - __builtin_clz(WS_HEADER_BYTES + blocks * WS_BLOCK_BYTES));
    size_t capacity = udp->buffer_bytes / shares / (charged + RECORD_BYTES);
    transport->capacity = capacity > WS_LEAST_CAPACITY ? capacity : WS_LEAST_CAPACITY;
    transport->lateness = udp->lateness;
    transport->error = udp->error;
    transport->error_at = udp->error_at;
}

/* A full buffer is congestion, not a fault. */
static void note_error(ws_udp *udp, int error) {
    if (error == EAGAIN || error == EINTR) return;
    udp->error = error;
    udp->error_at = ws_monotonic_now();
}

static void add(ws_udp *udp, const uint8_t *datagram, size_t length, bool is_lent) {
    burst *last = udp->burst_count ? &udp->bursts[udp->burst_count - 1] : NULL;
    if (last && udp->can_segment && last->length == length && last->is_lent == is_lent &&
        last->bytes + last->count * length == datagram && last->count < BURST_DATAGRAMS &&
        (last->count + 1) * length <= BURST_BYTES)
        last->count++;
    else
        udp->bursts[udp->burst_count++] = (burst){datagram, length, 1, is_lent};
    last = &udp->bursts[udp->burst_count - 1];
    /* A full burst goes while it is still in the cache. */
    if (udp->burst_count == BURSTS || (last->count + 1) * length > BURST_BYTES ||
        udp->queued_bytes >= QUEUE_BYTES)
        ws_udp_flush(udp);
}

void ws_udp_send(ws_udp *udp, const uint8_t *header, const uint8_t *payload, size_t length) {
    uint8_t *copy = udp->queue + udp->queued_bytes;
    memcpy(copy, header, WS_HEADER_BYTES);
    if (length) memcpy(copy + WS_HEADER_BYTES, payload, length);
    udp->queued_bytes += WS_HEADER_BYTES + length;
    add(udp, copy, WS_HEADER_BYTES + length, false);
}

void ws_udp_lend(ws_udp *udp, const uint8_t *datagram, size_t length) {
    add(udp, datagram, length, true);
}

static void ask_to_segment(struct msghdr *message, control_buffer *control, uint16_t length) {
    *control = (control_buffer){0};
    message->msg_control = control;
    message->msg_controllen = CMSG_SPACE(sizeof length);
    struct cmsghdr *option = CMSG_FIRSTHDR(message);
    option->cmsg_level = SOL_UDP;
    option->cmsg_type = UDP_SEGMENT;
    option->cmsg_len = CMSG_LEN(sizeof length);
    memcpy(CMSG_DATA(option), &length, sizeof length);
}

static bool send_singly(ws_udp *udp, const burst *run) {
    bool any_sent = false;
    for (size_t i = 0; i < run->count; i++) {
        if (send(udp->socket, run->bytes + i * run->length, run->length, MSG_DONTWAIT) < 0)
            note_error(udp, errno);
        else
            any_sent = true;
    }
    return any_sent;
}

static bool await_room(const ws_udp *udp) {
    return poll(&(struct pollfd){udp->socket, POLLOUT, 0}, 1, FULL_SOCKET_WAIT_MS) > 0;
}

/* What the kernel will not take is lost like any other packet, and repaired. */
static void send_copies(ws_udp *udp, const burst *bursts, unsigned count) {
    struct mmsghdr messages[BURSTS];
    struct iovec parts[BURSTS];
    control_buffer controls[BURSTS];
    for (unsigned i = 0; i < count; i++) {
        const burst *run = &bursts[i];
        parts[i] = (struct iovec){(void *)run->bytes, run->count * run->length};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
        if (run->count > 1) ask_to_segment(&messages[i].msg_hdr, &controls[i], run->length);
    }
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(udp->socket, messages + done, count - done, MSG_DONTWAIT);
        if (sent > 0) {
            done += sent;
        } else if (errno == EAGAIN) {
            if (!await_room(udp)) break;
        } else {
            int error = errno;
            bool may_be_the_burst = error == EIO || error == EINVAL;
            if (!may_be_the_burst) note_error(udp, error);
            /* Some interfaces cannot segment, and say so only now. */
            if (send_singly(udp, &bursts[done++]) && may_be_the_burst) udp->can_segment = false;
        }
    }
}

void ws_udp_flush(ws_udp *udp) {
    unsigned done = 0;
    for (unsigned i = 0; i < udp->burst_count; i++) {
        const burst *run = &udp->bursts[i];
        if (!run->is_lent || run->count * run->length < SPLICED_FROM_BYTES) continue;
        send_copies(udp, udp->bursts + done, i - done);
        done = i + ws_splicer_send(&udp->splicer, run->bytes, run->length, run->count);
    }
    send_copies(udp, udp->bursts + done, udp->burst_count - done);
    udp->burst_count = udp->queued_bytes = 0;
}

/* Returns the address's length, or 0 if the socket cannot reach its family. */
static socklen_t convert(const ws_udp *udp, const ws_udp_address *from, socket_address *to) {
    *to = (socket_address){.ipv6.sin6_family = udp->family};
    memcpy(&to->ipv6.sin6_port, from->port, sizeof from->port);
    if (udp->family == AF_INET6) {
        memcpy(&to->ipv6.sin6_addr, from->ip, sizeof from->ip);
        return sizeof to->ipv6;
    }
    memcpy(&to->ipv4.sin_addr, from->ip + 12, sizeof to->ipv4.sin_addr);
    return ws_is_ipv4(from) ? sizeof to->ipv4 : 0;
}

/* Returns the errno, or 0. */
static int send_to(ws_udp *udp, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                   size_t each) {
    socket_address address;
    control_buffer control;
    struct msghdr message = {.msg_name = &address,
                             .msg_namelen = convert(udp, to, &address),
                             .msg_iov = &(struct iovec){(void *)bytes, length},
                             .msg_iovlen = 1};
    if (!message.msg_namelen) return EAFNOSUPPORT;
    if (length > each) ask_to_segment(&message, &control, each);
    while (sendmsg(udp->socket, &message, MSG_DONTWAIT) < 0)
        if (errno != EAGAIN || !await_room(udp)) return errno;
    return 0;
}

void ws_udp_send_burst(ws_udp *udp, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each) {
    bool is_whole = udp->can_segment || length <= each;
    int error = is_whole ? send_to(udp, to, bytes, length, each) : 0;
    if (!is_whole || (length > each && (error == EIO || error == EINVAL))) {
        error = 0;
        for (size_t start = 0; start < length && !error; start += each)
            error = send_to(udp, to, bytes + start, ws_smaller(length - start, each), each);
        if (!error) udp->can_segment = false;
    }
    /* Trying sizes that are too large is how a tunnel finds its MTU. */
    if (error && error != EMSGSIZE) note_error(udp, error);
}

/* The kernel stamps by the wall clock, which may be set meanwhile. */
static void note_lateness(ws_udp *udp, const struct cmsghdr *stamp, struct timespec *now) {
    struct timespec arrived;
    memcpy(&arrived, CMSG_DATA(stamp), sizeof arrived);
    if (!now->tv_sec) clock_gettime(CLOCK_REALTIME, now);
    ws_time waited = (now->tv_sec - arrived.tv_sec) * WS_SECOND + now->tv_nsec - arrived.tv_nsec;
    udp->lateness +=
        (ws_earlier(ws_later(waited, 0), MOST_LATENESS) - udp->lateness) / LATENESS_READS;
}

void ws_udp_receive(ws_udp *udp, ws_datagram_handler *handler, void *context) {
    int wanted = udp->last_read_was_long ? LONG_READS : READS;
    for (int i = 0; i < wanted; i++) udp->reads[i].msg_hdr.msg_controllen = sizeof(control_buffer);
    int reads = recvmmsg(udp->socket, udp->reads, wanted, MSG_DONTWAIT, NULL);
    if (reads < 0) note_error(udp, errno);
    if (reads > 0) udp->last_read_was_long = udp->reads[reads - 1].msg_len > READ_BYTES / 4;
    struct timespec now = {0};
    for (int i = 0; i < reads; i++) {
        int total = udp->reads[i].msg_len, length = total;
        struct msghdr *message = &udp->reads[i].msg_hdr;
        for (struct cmsghdr *option = CMSG_FIRSTHDR(message); option;
             option = CMSG_NXTHDR(message, option)) {
            if (option->cmsg_level == SOL_UDP && option->cmsg_type == UDP_GRO)
                memcpy(&length, CMSG_DATA(option), sizeof length);
            else if (option->cmsg_level == SOL_SOCKET && option->cmsg_type == SCM_TIMESTAMPNS)
                note_lateness(udp, option, &now);
        }
        for (int start = 0; start < total; start += length)
            handler(context, udp->read_buffers[i] + start,
                    total - start < length ? total - start : length, false);
    }
}
