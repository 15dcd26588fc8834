#define _GNU_SOURCE
#include "datagrams.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "wire.h"

#define SOCKET_BUFFER_BYTES (8 << 20)
#define READS 32
#define READ_BYTES 65536
/* A burst is datagrams of one length, which the kernel takes in one piece and cuts up late. */
#define BURSTS 64
#define BURST_BYTES 65000
#define BURST_DATAGRAMS 64
#define QUEUE_BYTES (2 * BURST_BYTES)
#define FULL_SOCKET_WAIT_MS 20

typedef struct {
    _Alignas(struct cmsghdr) uint8_t bytes[CMSG_SPACE(sizeof(int))];
} control_buffer;

typedef struct {
    size_t start, length, count;
} burst;

struct ws_datagrams {
    int socket;
    bool can_segment;
    unsigned burst_count;
    size_t queued_bytes;
    burst bursts[BURSTS];
    uint8_t queue[QUEUE_BYTES];

    struct mmsghdr reads[READS];
    struct iovec read_parts[READS];
    control_buffer read_controls[READS];
    _Alignas(16) uint8_t read_buffers[READS][READ_BYTES];
};

static bool set_option(int socket, int level, int name, int value) {
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

ws_datagrams *ws_datagrams_new(int socket) {
    ws_datagrams *datagrams = calloc(1, sizeof *datagrams);
    if (!datagrams) return NULL;
    datagrams->socket = socket;
    /* Only root may pass the system's limit. */
    if (!set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER_BYTES))
        set_option(socket, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
    if (!set_option(socket, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER_BYTES))
        set_option(socket, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
    /* A switch cannot sum fragments. Without this, bursts would lack the flag that forbids them. */
    set_option(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    set_option(socket, SOL_UDP, UDP_GRO, 1);
    datagrams->can_segment = set_option(socket, SOL_UDP, UDP_SEGMENT, 0);
    for (int i = 0; i < READS; i++) {
        datagrams->read_parts[i] = (struct iovec){datagrams->read_buffers[i], READ_BYTES};
        datagrams->reads[i].msg_hdr = (struct msghdr){.msg_iov = &datagrams->read_parts[i],
                                                      .msg_iovlen = 1,
                                                      .msg_control = &datagrams->read_controls[i]};
    }
    return datagrams;
}

void ws_datagrams_free(ws_datagrams *datagrams) { free(datagrams); }

void ws_datagrams_queue(void *context, const uint8_t *header, const uint8_t *payload,
                        size_t length) {
    ws_datagrams *datagrams = context;
    size_t total = WS_HEADER_BYTES + length;
    burst *last = datagrams->burst_count ? &datagrams->bursts[datagrams->burst_count - 1] : NULL;
    bool extends = last && datagrams->can_segment && last->length == total &&
                   last->count < BURST_DATAGRAMS && (last->count + 1) * total <= BURST_BYTES;
    if (!extends) {
        if (datagrams->burst_count == BURSTS || datagrams->queued_bytes + BURST_BYTES > QUEUE_BYTES)
            ws_datagrams_flush(datagrams);
        last = &datagrams->bursts[datagrams->burst_count++];
        *last = (burst){.start = datagrams->queued_bytes, .length = total};
    }
    uint8_t *end = datagrams->queue + datagrams->queued_bytes;
    memcpy(end, header, WS_HEADER_BYTES);
    if (length) memcpy(end + WS_HEADER_BYTES, payload, length);
    datagrams->queued_bytes += total;
    last->count++;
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

static void send_singly(ws_datagrams *datagrams, const burst *run) {
    for (size_t i = 0; i < run->count; i++)
        send(datagrams->socket, datagrams->queue + run->start + i * run->length, run->length,
             MSG_DONTWAIT);
}

/* What the kernel will not take is lost like any other packet, and repaired. */
void ws_datagrams_flush(ws_datagrams *datagrams) {
    struct mmsghdr messages[BURSTS];
    struct iovec parts[BURSTS];
    control_buffer controls[BURSTS];
    unsigned count = datagrams->burst_count;
    for (unsigned i = 0; i < count; i++) {
        const burst *run = &datagrams->bursts[i];
        parts[i] = (struct iovec){datagrams->queue + run->start, run->count * run->length};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
        if (run->count > 1) ask_to_segment(&messages[i].msg_hdr, &controls[i], run->length);
    }
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(datagrams->socket, messages + done, count - done, MSG_DONTWAIT);
        if (sent > 0) {
            done += sent;
        } else if (errno == EAGAIN) {
            struct pollfd writable = {datagrams->socket, POLLOUT, 0};
            if (poll(&writable, 1, FULL_SOCKET_WAIT_MS) <= 0) break;
        } else {
            /* Some interfaces cannot segment, and say so only now. */
            if (errno == EIO || errno == EINVAL) datagrams->can_segment = false;
            send_singly(datagrams, &datagrams->bursts[done++]);
        }
    }
    datagrams->burst_count = datagrams->queued_bytes = 0;
}

int ws_datagrams_read(ws_datagrams *datagrams) {
    for (int i = 0; i < READS; i++)
        datagrams->reads[i].msg_hdr.msg_controllen = sizeof(control_buffer);
    int reads = recvmmsg(datagrams->socket, datagrams->reads, READS, MSG_DONTWAIT, NULL);
    return reads > 0 ? reads : 0;
}

void ws_datagrams_deliver(ws_datagrams *datagrams, int reads, ws_datagram_handler *handler,
                          void *context) {
    for (int i = 0; i < reads; i++) {
        int total = datagrams->reads[i].msg_len, length = total;
        struct cmsghdr *option = CMSG_FIRSTHDR(&datagrams->reads[i].msg_hdr);
        if (option && option->cmsg_level == SOL_UDP && option->cmsg_type == UDP_GRO)
            memcpy(&length, CMSG_DATA(option), sizeof length);
        for (int start = 0; start < total; start += length)
            handler(context, datagrams->read_buffers[i] + start,
                    total - start < length ? total - start : length);
    }
}
