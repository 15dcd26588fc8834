#define _GNU_SOURCE
#include "io/udp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#include "io/socket.h"
#include "io/splicer.h"

#define SOCKET_BUFFER_BYTES (8 << 20)
#define READS 32
#define READ_BYTES 65536
/* More whole bursts than this would leave the cache before their turn. */
#define LONG_READS 3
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

typedef struct {
    const uint8_t *bytes;
    size_t length, count;
    bool is_lent;
} burst;

struct ws_udp {
    ws_socket socket;
    size_t buffer_bytes; /* As the kernel counts them. */
    ws_time lateness;
    unsigned burst_count;
    size_t queued_bytes;
    burst bursts[BURSTS];
    uint8_t queue[QUEUE_BYTES + WS_HEADER_BYTES + WS_MAX_PAYLOAD];
    ws_splicer splicer;

    bool last_read_was_long;
    struct mmsghdr reads[READS];
    struct iovec read_parts[READS];
    ws_controls read_controls[READS];
    _Alignas(64) uint8_t read_buffers[READS][READ_BYTES];
};

/* Only root may pass the system's limit. Returns what was granted. */
static size_t enlarge_buffer(int socket, int forced, int capped) {
    if (!ws_set_option(socket, SOL_SOCKET, forced, SOCKET_BUFFER_BYTES))
        ws_set_option(socket, SOL_SOCKET, capped, SOCKET_BUFFER_BYTES);
    int granted = SOCKET_BUFFER_BYTES;
    getsockopt(socket, SOL_SOCKET, capped, &granted, &(socklen_t){sizeof granted});
    return granted;
}

ws_udp *ws_udp_new(int socket) {
    ws_udp *udp = aligned_alloc(_Alignof(ws_udp), sizeof *udp);
    if (!udp) return NULL;
    memset(udp, 0, offsetof(ws_udp, read_buffers));
    ws_splicer_open(&udp->splicer, socket);
    udp->socket = ws_socket_prepare(socket);
    udp->buffer_bytes = enlarge_buffer(socket, SO_RCVBUFFORCE, SO_RCVBUF);
    enlarge_buffer(socket, SO_SNDBUFFORCE, SO_SNDBUF);
    if (!udp->socket.is_connected) ws_set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    ws_set_option(socket, SOL_UDP, UDP_GRO, 1);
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
    transport->error = udp->socket.error;
    transport->error_at = udp->socket.error_at;
}

static void add(ws_udp *udp, const uint8_t *datagram, size_t length, bool is_lent) {
    burst *last = udp->burst_count ? &udp->bursts[udp->burst_count - 1] : NULL;
    if (last && udp->socket.can_segment && last->length == length && last->is_lent == is_lent &&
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

static bool send_singly(ws_udp *udp, const burst *run) {
    bool any_sent = false;
    for (size_t i = 0; i < run->count; i++) {
        if (send(udp->socket.fd, run->bytes + i * run->length, run->length, MSG_DONTWAIT) < 0)
            ws_socket_note_error(&udp->socket, errno);
        else
            any_sent = true;
    }
    return any_sent;
}

/* What the kernel will not take is lost like any other packet, and repaired. */
static void send_copies(ws_udp *udp, const burst *bursts, unsigned count) {
    struct mmsghdr messages[BURSTS];
    struct iovec parts[BURSTS];
    ws_controls controls[BURSTS];
    for (unsigned i = 0; i < count; i++) {
        const burst *run = &bursts[i];
        parts[i] = (struct iovec){(void *)run->bytes, run->count * run->length};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
        if (run->count > 1) ws_ask_to_segment(&messages[i].msg_hdr, &controls[i], run->length);
    }
    for (unsigned done = 0; done < count;) {
        int sent = sendmmsg(udp->socket.fd, messages + done, count - done, MSG_DONTWAIT);
        if (sent > 0) {
            done += sent;
        } else if (errno == EAGAIN) {
            if (!ws_socket_await_room(&udp->socket)) break;
        } else {
            int error = errno;
            bool may_be_the_burst = error == EIO || error == EINVAL;
            if (!may_be_the_burst) ws_socket_note_error(&udp->socket, error);
            /* Some interfaces cannot segment, and say so only now. */
            if (send_singly(udp, &bursts[done++]) && may_be_the_burst)
                udp->socket.can_segment = false;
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

void ws_udp_send_burst(ws_udp *udp, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each) {
    ws_socket_send_burst(&udp->socket, to, bytes, length, each);
}

/* The kernel stamps by the wall clock, which may be set meanwhile. */
static void note_lateness(ws_udp *udp, struct msghdr *message, struct timespec *now) {
    struct timespec arrived;
    if (!ws_read_control(message, SOL_SOCKET, SCM_TIMESTAMPNS, &arrived, sizeof arrived)) return;
    if (!now->tv_sec) clock_gettime(CLOCK_REALTIME, now);
    ws_time waited = (now->tv_sec - arrived.tv_sec) * WS_SECOND + now->tv_nsec - arrived.tv_nsec;
    udp->lateness +=
        (ws_earlier(ws_later(waited, 0), MOST_LATENESS) - udp->lateness) / LATENESS_READS;
}

void ws_udp_receive(ws_udp *udp, ws_datagram_handler *handler, void *context) {
    int wanted = udp->last_read_was_long ? LONG_READS : READS;
    for (int i = 0; i < wanted; i++) udp->reads[i].msg_hdr.msg_controllen = sizeof(ws_controls);
    int reads = recvmmsg(udp->socket.fd, udp->reads, wanted, MSG_DONTWAIT, NULL);
    if (reads < 0) ws_socket_note_error(&udp->socket, errno);
    if (reads > 0) udp->last_read_was_long = udp->reads[reads - 1].msg_len > READ_BYTES / 4;
    struct timespec now = {0};
    for (int i = 0; i < reads; i++) {
        struct msghdr *message = &udp->reads[i].msg_hdr;
        size_t total = udp->reads[i].msg_len, each = ws_datagram_bytes(message, total);
        note_lateness(udp, message, &now);
        for (size_t start = 0; start < total; start += each)
            handler(context, udp->read_buffers[i] + start, ws_smaller(total - start, each), false);
    }
}
