/* Collects a port's outgoing frames in its outbox, and sends them in few system calls. */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "offload.h"

/* What one UDP_SEGMENT message may hold. */
#define MAX_SEGMENTS 64
#define MAX_UDP_PAYLOAD 65507

#define CACHE_LINE 64

/* The arguments of one sendmmsg. `frames[i]` is the frame behind `data[i]`, or NULL for a prefix.
 */
typedef struct {
    struct mmsghdr messages[OUTBOX_FRAMES];
    struct {
        struct sockaddr_in destination;
        ws_controls controls;
        BurstPrefix prefix;
    } extras[OUTBOX_FRAMES];
    struct iovec data[2 * OUTBOX_FRAMES];
    Outgoing *frames[2 * OUTBOX_FRAMES];
    bool taken[OUTBOX_FRAMES];
    unsigned message_count, frame_count;
} Batch;

void port_commit(Port *port, size_t length, unsigned copies) {
    Outbox *outbox = port->outbox;
    Outgoing frame = {outbox->bytes + outbox->used, (uint32_t)length, 0};
    for (; port->gateway && copies; copies--)
        gateway_send(port->gateway, frame.bytes, length, port->read_at);
    if (copies == 0) return;
    if (port->is_edge && !edge_unwrap(&frame)) {
        port->egress_losses.not_udp += copies;
        return;
    }
    outbox->last_used = (length + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    outbox->used += outbox->last_used;
    while (copies--) outbox->frames[outbox->count++] = frame;
}

static void take_frame(Batch *batch, Outbox *outbox, size_t index) {
    Outgoing *frame = &outbox->frames[index];
    batch->taken[index] = true;
    batch->frames[batch->frame_count] = frame;
    batch->data[batch->frame_count++] = (struct iovec){(void *)frame->bytes, frame->length};
}

/* Takes the frames after `first` that can be further segments of its message: those to the same
 * worker, while they have its length. The last may be shorter. Returns how many. */
static size_t take_segments(Batch *batch, Outbox *outbox, size_t first) {
    const Outgoing *head = &outbox->frames[first];
    size_t added = 0, bytes = head->length;
    for (size_t i = first + 1; i < outbox->count && added + 1 < MAX_SEGMENTS; i++) {
        const Outgoing *next = &outbox->frames[i];
        if (!next->bytes || next->udp_port != head->udp_port) continue;
        bytes += next->length;
        if (next->length == 0 || next->length > head->length || bytes > MAX_UDP_PAYLOAD) break;
        take_frame(batch, outbox, i);
        added++;
        if (next->length < head->length) break;
    }
    return added;
}

static void add_message(Batch *batch, Port *port, size_t first) {
    const Outgoing *head = &port->outbox->frames[first];
    unsigned index = batch->message_count++;
    struct msghdr *message = &batch->messages[index].msg_hdr;
    *message = (struct msghdr){.msg_iov = &batch->data[batch->frame_count], .msg_iovlen = 1};
    take_frame(batch, port->outbox, first);
    if (port->can_segment) message->msg_iovlen += take_segments(batch, port->outbox, first);
    if (port->is_edge) {
        batch->extras[index].destination = (struct sockaddr_in){
            .sin_family = AF_INET,
            .sin_port = head->udp_port,
            .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
        };
        message->msg_name = &batch->extras[index].destination;
        message->msg_namelen = sizeof batch->extras[index].destination;
    }
    if (message->msg_iovlen > 1)
        ws_ask_to_segment(message, &batch->extras[index].controls, (uint16_t)head->length);
}

/* Like take_segments for whole frames, which must be neighbours. Returns the burst's payload. */
static size_t take_burst(Batch *batch, Outbox *outbox, size_t first) {
    const Outgoing *head = &outbox->frames[first];
    size_t bytes = head->length - EDGE_HEADER_BYTES;
    for (size_t i = first + 1; i < outbox->count && i - first < MAX_SEGMENTS; i++) {
        const Outgoing *next = &outbox->frames[i];
        if (!next->bytes || next[-1].length != head->length || next->length > head->length ||
            bytes + next->length > MAX_UDP_PAYLOAD || !offload_can_join(next) ||
            !offload_same_flow(head, next))
            break;
        take_frame(batch, outbox, i);
        bytes += next->length - EDGE_HEADER_BYTES;
    }
    return bytes;
}

static void add_offloaded_message(Batch *batch, Port *port, size_t first) {
    const Outgoing *head = &port->outbox->frames[first];
    unsigned index = batch->message_count++, start = batch->frame_count++;
    BurstPrefix *prefix = &batch->extras[index].prefix;
    struct iovec *data = &batch->data[start];
    prefix->request = (struct virtio_net_hdr){0};
    batch->frames[start] = NULL;
    *data = (struct iovec){prefix, sizeof prefix->request};
    take_frame(batch, port->outbox, first);
    bool may_join = port->can_segment && offload_can_join(head);
    size_t payload_bytes = may_join ? take_burst(batch, port->outbox, first) : 0;
    size_t frames = batch->frame_count - start - 1;
    batch->messages[index].msg_hdr = (struct msghdr){.msg_iov = data, .msg_iovlen = 1 + frames};
    if (frames == 1) return;
    offload_describe(prefix, head, payload_bytes);
    data->iov_len = sizeof *prefix;
    for (size_t i = 1; i <= frames; i++)
        data[i] = (struct iovec){(uint8_t *)data[i].iov_base + EDGE_HEADER_BYTES,
                                 data[i].iov_len - EDGE_HEADER_BYTES};
}

static size_t frames_in(const Port *port, const struct mmsghdr *message) {
    return message->msg_hdr.msg_iovlen - port->offloads;
}

static void plan_batch(Batch *batch, Port *port) {
    batch->message_count = batch->frame_count = 0;
    memset(batch->taken, 0, sizeof batch->taken);
    for (size_t i = 0; i < port->outbox->count; i++)
        if (port->outbox->frames[i].bytes && !batch->taken[i])
            (port->offloads ? add_offloaded_message : add_message)(batch, port, i);
}

static void retire_message(Batch *batch, unsigned index) {
    const struct msghdr *message = &batch->messages[index].msg_hdr;
    Outgoing **frames = &batch->frames[message->msg_iov - batch->data];
    for (size_t i = 0; i < message->msg_iovlen; i++)
        if (frames[i]) frames[i]->bytes = NULL;
}

/* How many of the messages from `first` on the port's peer has room for. */
static unsigned messages_with_room(Port *port, const Batch *batch, unsigned first) {
    if (port->peer.fd < 0) return batch->message_count - first;
    unsigned end = first;
    for (; end < batch->message_count; end++) {
        const struct msghdr *message = &batch->messages[end].msg_hdr;
        size_t bytes = 0;
        for (size_t i = 0; i < message->msg_iovlen; i++) bytes += message->msg_iov[i].iov_len;
        if (!peer_takes(&port->peer, bytes, end == first)) break;
    }
    port->peer.blocks_outbox = end == first;
    return end - first;
}

void port_flush(Port *port) {
    Outbox *outbox = port->outbox;
    if (port->gateway) port_flush_gateway(port);
    if (outbox->count == 0) return;
    Batch batch;
    plan_batch(&batch, port);
    for (unsigned next = 0; next < batch.message_count;) {
        struct mmsghdr *pending = &batch.messages[next];
        unsigned count = messages_with_room(port, &batch, next);
        int sent = count ? sendmmsg(port->fd, pending, count, MSG_DONTWAIT) : 0;
        if (sent > 0) {
            while (sent--) retire_message(&batch, next++);
        } else if (!count || errno == EAGAIN) {
            outbox->blocked = true;
            return;
        } else if (frames_in(port, pending) > 1 &&
                   (errno == EINVAL || errno == EIO || errno == EMSGSIZE)) {
            port->can_segment = false;
            plan_batch(&batch, port);
            next = 0;
        } else {
            port->egress_losses.send_failed += frames_in(port, pending);
            retire_message(&batch, next++);
        }
    }
    outbox->count = outbox->used = outbox->last_used = 0;
    outbox->blocked = false;
}
