#include "message/inflow.h"

#include "message/index.h"

/* With less, a slow flow, or one of many, is acknowledged at every other segment. */
#define ACK_DELAY (6 * WS_MILLISECOND)
/* A sender's waits for lost segments grow with the delay, so it is short where there is loss. */
#define ACK_DELAY_AFTER_LOSS (2 * WS_MILLISECOND)
#define ACTIVE_FOR (100 * WS_MILLISECOND)
/* Beyond this, messages that nobody expects yet are not acknowledged, and so come again. */
#define MOST_EARLY_BYTES (64 << 20)

typedef struct {
    uint64_t base;        /* The first segment that is missing. */
    ws_bitmap received;   /* Counted from `base`. */
    uint64_t lossy_until; /* A span beyond the last segment that came out of order. */
    unsigned unacknowledged, marks;
    ws_time ack_at, active_until;
} inflow;

struct ws_inbox {
    inflow flows[2];   /* To this rank alone, and to all. */
    ws_index expected; /* Posted by the caller. */
    ws_index early;    /* Allocated here, and as long as the eager part at most. */
};

static ws_inbox *inbox_from(ws_inflows *in, unsigned peer) {
    if (in->inboxes[peer]) return in->inboxes[peer];
    ws_inbox *inbox = in->inboxes[peer] = ws_allocate(in->endpoint, sizeof *inbox);
    if (!inbox) return NULL;
    in->has_inboxes = true;
    inbox->flows[0].ack_at = inbox->flows[1].ack_at = WS_NEVER;
    return inbox;
}

bool ws_inflow_has_early(const ws_inflows *in, unsigned peer, ws_key key) {
    return in->inboxes[peer] && ws_index_find(&in->inboxes[peer]->early, key);
}

static void drop_early(ws_inflows *in, ws_inbox *inbox, ws_message *early) {
    ws_index_remove(&inbox->early, early);
    in->early_bytes -= sizeof *early + early->length;
    free(early);
}

static void start(ws_inflows *in, ws_message *message, uint64_t length_sent) {
    message->started = true;
    message->length_sent = length_sent;
    if (length_sent > ws_eager_bytes(in->endpoint))
        ws_outflow_send_grant(in->out, message->peer, message->key);
}

/* A message of the wrong length is still drained, so that its sender can go on. */
static bool complete_if_whole(ws_inflows *in, ws_inbox *inbox, ws_message *message) {
    if (message->bytes_done < message->length_sent) return false;
    ws_index_remove(&inbox->expected, message);
    ws_message_complete(in->endpoint, message,
                        message->length_sent == message->length ? WS_DONE : WS_MISMATCH);
    return true;
}

void ws_inflow_post(ws_inflows *in, ws_message *message) {
    ws_inbox *inbox = inbox_from(in, message->peer);
    if (!inbox) {
        ws_message_complete(in->endpoint, message, WS_FAILED);
        return;
    }
    ws_message *early = ws_index_find(&inbox->early, message->key);
    ws_index_add(&inbox->expected, message);
    if (!early) return;
    start(in, message, early->length_sent);
    message->bytes_done = early->bytes_done;
    if (message->length_sent == message->length && early->length)
        memcpy(message->data, early->data, early->length);
    drop_early(in, inbox, early);
    complete_if_whole(in, inbox, message);
}

void ws_inflow_withdraw(ws_inflows *in, ws_message *message) {
    ws_index_remove(&in->inboxes[message->peer]->expected, message);
}

static ws_message *early_message(ws_inflows *in, ws_inbox *inbox, const ws_header *header) {
    ws_message *early = ws_index_find(&inbox->early, header->message.key);
    if (early) return early;
    size_t room = ws_smaller(header->message.length, ws_eager_bytes(in->endpoint));
    if (in->early_bytes + room > MOST_EARLY_BYTES) return NULL;
    if (!(early = ws_allocate(in->endpoint, sizeof *early + room))) return NULL;
    in->early_bytes += sizeof *early + room;
    *early = (ws_message){.key = header->message.key,
                          .data = early + 1,
                          .length = room,
                          .length_sent = header->message.length};
    ws_index_add(&inbox->early, early);
    return early;
}

/* What became of a segment. One that ends a message or is a grant is acknowledged at once. */
enum { REFUSED = 0, STORED = 1, ENDS = 2, EARLY = 4 };

static unsigned store(ws_inflows *in, ws_inbox *inbox, const ws_packet *segment) {
    const ws_header *header = &segment->header;
    uint64_t length = header->message.length, offset = header->message.offset;
    if (header->flags & WS_GRANT) {
        ws_outflow_take_grant(in->out, header->source, header->message.key);
        return STORED | ENDS;
    }
    size_t bytes = ws_smaller(length - offset, in->endpoint->payload_bytes);
    if (offset > length || ws_padded(bytes) != segment->length) return REFUSED;

    ws_message *expected = ws_index_find(&inbox->expected, header->message.key);
    ws_message *message = expected ? expected : early_message(in, inbox, header);
    if (expected && !message->started) start(in, message, length);
    if (!message || message->length_sent != length) return REFUSED;
    if (!expected && offset + bytes > message->length) return REFUSED;
    if (bytes && (!expected || message->length == length))
        memcpy((uint8_t *)message->data + offset, segment->payload, bytes);
    message->bytes_done += bytes;
    if (!expected) return STORED | EARLY | (message->bytes_done == message->length ? ENDS : 0);
    in->endpoint->progress_at = in->endpoint->now;
    return STORED | (complete_if_whole(in, inbox, message) ? ENDS : 0);
}

static void slide(inflow *flow) {
    uint64_t *words = flow->received.words;
    for (; words[0] & 1; flow->base++)
        for (int i = 0; i < 4; i++) words[i] = words[i] >> 1 | (i < 3 ? words[i + 1] << 63 : 0);
}

bool ws_inflow_take_segment(ws_inflows *in, const ws_packet *segment) {
    const ws_header *header = &segment->header;
    ws_inbox *inbox = inbox_from(in, header->source);
    if (!inbox) return false;
    inflow *flow = &inbox->flows[header->flags & WS_MULTICAST ? 1 : 0];
    uint64_t ahead = header->sequence - flow->base;
    if (ahead >= WS_FLOW_SPAN || ws_bitmap_has(&flow->received, ahead)) {
        flow->ack_at = in->endpoint->now; /* A duplicate: our acknowledgement may have been lost. */
        return false;
    }
    unsigned taken = store(in, inbox, segment);
    if (taken == REFUSED) return false;
    ws_bitmap_add(&flow->received, ahead);
    slide(flow);
    if (!(header->flags & WS_GRANT)) flow->active_until = in->endpoint->now + ACTIVE_FOR;
    flow->marks += header->flags & WS_CONGESTED;
    bool is_due = ++flow->unacknowledged * in->endpoint->config.blocks >= WS_BLOCKS_PER_ACK ||
                  header->flags & WS_URGENT || taken & ENDS;
    if (ahead) flow->lossy_until = header->sequence + WS_FLOW_SPAN;
    ws_time delay = flow->base < flow->lossy_until ? ACK_DELAY_AFTER_LOSS : ACK_DELAY;
    flow->ack_at = ws_earlier(flow->ack_at, in->endpoint->now + (is_due ? 0 : delay));
    return taken & EARLY;
}

/* The flows that are sending, or about to, share this rank's buffer equally. */
static uint8_t room_for_each(const ws_inflows *in) {
    unsigned flows = 0, buffer = in->out->manager->capacity;
    for (unsigned peer = 0; buffer && peer < in->endpoint->config.size; peer++) {
        const ws_inbox *inbox = in->inboxes[peer];
        if (!inbox) continue;
        unsigned active = (in->endpoint->now < inbox->flows[0].active_until) +
                          (in->endpoint->now < inbox->flows[1].active_until);
        flows += active ? active : inbox->expected.count > 0;
    }
    unsigned room = ws_capacity_share(in->out->manager, flows);
    return room < WS_FLOW_SPAN ? room : 0;
}

static void acknowledge(ws_endpoint *endpoint, unsigned peer, inflow *flow, uint8_t flags,
                        uint8_t room) {
    ws_packet ack = {
        .header = {.kind = WS_ACK, .sequence = flow->base, .received = flow->received}};
    ack.header.marks = ws_smaller(flow->marks, UINT8_MAX);
    ack.header.room = room;
    ws_transmit(endpoint, &ack, peer, flags);
    flow->unacknowledged = flow->marks = 0;
    flow->ack_at = WS_NEVER;
}

ws_time ws_inflow_advance(ws_inflows *in) {
    uint8_t room = in->has_inboxes ? room_for_each(in) : 0;
    ws_time next = WS_NEVER;
    for (unsigned peer = 0; in->has_inboxes && peer < in->endpoint->config.size; peer++) {
        for (int to_all = 0; in->inboxes[peer] && to_all < 2; to_all++) {
            inflow *flow = &in->inboxes[peer]->flows[to_all];
            if (flow->ack_at <= in->endpoint->now)
                acknowledge(in->endpoint, peer, flow, to_all * WS_MULTICAST, room);
            next = ws_earlier(next, flow->ack_at);
        }
    }
    return next;
}

ws_ranks ws_inflow_awaited(const ws_inflows *in) {
    ws_ranks senders = {0};
    for (unsigned peer = 0; in->has_inboxes && peer < in->endpoint->config.size; peer++)
        if (in->inboxes[peer] && in->inboxes[peer]->expected.count) ws_ranks_add(&senders, peer);
    return senders;
}

void ws_inflow_fail(ws_inflows *in) {
    for (unsigned peer = 0; in->has_inboxes && peer < in->endpoint->config.size; peer++) {
        ws_inbox *inbox = in->inboxes[peer];
        if (!inbox) continue;
        WS_EACH_INDEXED (&inbox->expected, message) {
            ws_index_remove(&inbox->expected, message);
            ws_message_complete(in->endpoint, message, WS_FAILED);
        }
        WS_EACH_INDEXED (&inbox->early, early) drop_early(in, inbox, early);
        free(inbox);
        in->inboxes[peer] = NULL;
    }
}
