/* The receiving end of reliable messages. Each segment says where it belongs, so it is copied
 * straight into place in whatever order it comes. */
#include "state.h"

#define ACK_DELAY (2 * WS_MILLISECOND)
#define ACTIVE_FOR (100 * WS_MILLISECOND)
/* Beyond this, messages that nobody expects yet are not acknowledged, and so come again. */
#define MOST_EARLY_BYTES (64 << 20)

typedef struct {
    uint64_t base;     /* The first segment that is missing. */
    ws_ranks received; /* Counted from `base`. */
    unsigned unacknowledged, marks;
    ws_time ack_at, active_until;
} inflow;

struct ws_inbox {
    inflow flows[2];   /* To this rank alone, and to all. */
    ws_index expected; /* Posted by the caller. */
    ws_index early;    /* Ours, for messages that came first. */
};

static ws_inbox *inbox_from(ws_engine *engine, unsigned peer) {
    if (engine->inboxes[peer]) return engine->inboxes[peer];
    ws_inbox *inbox = engine->inboxes[peer] = ws_allocate(engine, sizeof *inbox);
    if (!inbox) return NULL;
    engine->uses_messages = true;
    inbox->flows[0].ack_at = inbox->flows[1].ack_at = WS_NEVER;
    return inbox;
}

bool ws_inflow_has_early(const ws_engine *engine, unsigned peer, ws_key key) {
    return engine->inboxes[peer] && ws_index_find(&engine->inboxes[peer]->early, key);
}

static void drop_early(ws_engine *engine, ws_inbox *inbox, ws_message *early) {
    ws_index_remove(&inbox->early, early);
    engine->early_bytes -= sizeof *early + early->length;
    free(early);
}

static void start(ws_engine *engine, ws_message *message, uint64_t length_sent) {
    message->started = true;
    message->length_sent = length_sent;
    if (length_sent > ws_eager_bytes(engine)) ws_outflow_grant(engine, message->peer, message->key);
}

/* A message of the wrong length is still drained, so that its sender can go on. */
static bool settle_if_whole(ws_engine *engine, ws_inbox *inbox, ws_message *message) {
    if (message->bytes_done < message->length_sent) return false;
    ws_index_remove(&inbox->expected, message);
    ws_settle_message(engine, message,
                      message->length_sent == message->length ? WS_DONE : WS_MISMATCH);
    return true;
}

void ws_inflow_post(ws_engine *engine, ws_message *message) {
    ws_inbox *inbox = inbox_from(engine, message->peer);
    if (!inbox) {
        ws_settle_message(engine, message, WS_FAILED);
        return;
    }
    ws_message *early = ws_index_find(&inbox->early, message->key);
    if (!early && ws_senders_have_closed(engine, message)) {
        ws_settle_message(engine, message, WS_NO_SENDER);
        return;
    }
    ws_index_add(&inbox->expected, message);
    if (!early) return;
    start(engine, message, early->length_sent);
    message->bytes_done = early->bytes_done;
    if (message->length_sent == message->length && early->length)
        memcpy(message->data, early->data, early->length);
    drop_early(engine, inbox, early);
    settle_if_whole(engine, inbox, message);
}

void ws_inflow_withdraw(ws_engine *engine, ws_message *message) {
    ws_index_remove(&engine->inboxes[message->peer]->expected, message);
}

static ws_message *early_message(ws_engine *engine, ws_inbox *inbox, const ws_header *header) {
    ws_message *early = ws_index_find(&inbox->early, header->message.key);
    if (early) return early;
    size_t room = ws_smaller(header->message.length, ws_eager_bytes(engine));
    if (engine->early_bytes + room > MOST_EARLY_BYTES) return NULL;
    if (!(early = ws_allocate(engine, sizeof *early + room))) return NULL;
    engine->early_bytes += sizeof *early + room;
    *early = (ws_message){.key = header->message.key,
                          .data = early + 1,
                          .length = room,
                          .length_sent = header->message.length};
    ws_index_add(&inbox->early, early);
    return early;
}

typedef enum { REFUSED, STORED, URGENT } storing;

static storing store(ws_engine *engine, ws_inbox *inbox, const ws_packet *segment) {
    const ws_header *header = &segment->header;
    uint64_t length = header->message.length, offset = header->message.offset;
    if (header->flags & WS_GRANT) {
        ws_outflow_granted(engine, header->source, header->message.key);
        return URGENT;
    }
    size_t bytes = ws_smaller(length - offset, engine->payload_bytes);
    if (offset > length || ws_padded(bytes) != segment->length) return REFUSED;

    ws_message *expected = ws_index_find(&inbox->expected, header->message.key);
    ws_message *message = expected ? expected : early_message(engine, inbox, header);
    if (expected && !message->started) start(engine, message, length);
    if (!message || message->length_sent != length) return REFUSED;
    if (!expected && offset + bytes > message->length) return REFUSED;
    if (bytes && (!expected || message->length == length))
        memcpy((uint8_t *)message->data + offset, segment->payload, bytes);
    message->bytes_done += bytes;
    if (!expected) {
        bool is_whole = message->bytes_done == message->length;
        ws_deferred_arrived(engine, header->source, header->message.key.words[0]);
        return is_whole ? URGENT : STORED;
    }
    engine->liveness.progress_at = engine->now;
    return settle_if_whole(engine, inbox, message) ? URGENT : STORED;
}

static void slide(inflow *flow) {
    uint64_t *words = flow->received.words;
    for (; words[0] & 1; flow->base++)
        for (int i = 0; i < 4; i++) words[i] = words[i] >> 1 | (i < 3 ? words[i + 1] << 63 : 0);
}

void ws_inflow_segment(ws_engine *engine, const ws_packet *segment) {
    const ws_header *header = &segment->header;
    ws_inbox *inbox = inbox_from(engine, header->source);
    if (!inbox) return;
    inflow *flow = &inbox->flows[header->flags & WS_MULTICAST ? 1 : 0];
    uint64_t ahead = header->sequence - flow->base;
    if (ahead >= WS_FLOW_SPAN || ws_ranks_has(&flow->received, ahead)) {
        flow->ack_at = engine->now; /* A duplicate: our acknowledgement may have been lost. */
        return;
    }
    storing outcome = store(engine, inbox, segment);
    if (outcome == REFUSED) return;
    ws_ranks_add(&flow->received, ahead);
    slide(flow);
    if (!(header->flags & WS_GRANT)) flow->active_until = engine->now + ACTIVE_FOR;
    flow->marks += header->flags & WS_CONGESTED;
    bool is_due = ++flow->unacknowledged * engine->config.blocks >= WS_BLOCKS_PER_ACK ||
                  header->flags & WS_URGENT;
    flow->ack_at =
        ws_earlier(flow->ack_at, engine->now + (is_due || outcome == URGENT ? 0 : ACK_DELAY));
}

/* The flows that are sending, or about to, share this rank's buffer equally. */
static uint8_t room_for_each(const ws_engine *engine) {
    unsigned flows = 0, buffer = engine->governor.buffer_packets;
    for (unsigned peer = 0; buffer && peer < engine->config.size; peer++) {
        const ws_inbox *inbox = engine->inboxes[peer];
        if (!inbox) continue;
        unsigned active = (engine->now < inbox->flows[0].active_until) +
                          (engine->now < inbox->flows[1].active_until);
        flows += active ? active : inbox->expected.count > 0;
    }
    unsigned room = ws_buffer_share(&engine->governor, flows);
    return room < WS_FLOW_SPAN ? room : 0;
}

static void acknowledge(ws_engine *engine, unsigned peer, inflow *flow, uint8_t flags,
                        uint8_t room) {
    ws_packet ack = {
        .header = {.kind = WS_ACK, .sequence = flow->base, .received = flow->received}};
    ack.header.marks = ws_smaller(flow->marks, UINT8_MAX);
    ack.header.room = room;
    ws_seal(engine, &ack);
    ws_transmit(engine, &ack, peer, flags);
    flow->unacknowledged = flow->marks = 0;
    flow->ack_at = WS_NEVER;
}

ws_time ws_inflow_advance(ws_engine *engine) {
    uint8_t room = engine->uses_messages ? room_for_each(engine) : 0;
    ws_time next = WS_NEVER;
    for (unsigned peer = 0; engine->uses_messages && peer < engine->config.size; peer++) {
        for (int to_all = 0; engine->inboxes[peer] && to_all < 2; to_all++) {
            inflow *flow = &engine->inboxes[peer]->flows[to_all];
            if (flow->ack_at <= engine->now)
                acknowledge(engine, peer, flow, to_all * WS_MULTICAST, room);
            next = ws_earlier(next, flow->ack_at);
        }
    }
    return next;
}

ws_ranks ws_inflow_awaited(const ws_engine *engine) {
    ws_ranks senders = ws_deferred_awaited(engine);
    for (unsigned peer = 0; engine->uses_messages && peer < engine->config.size; peer++)
        if (engine->inboxes[peer] && engine->inboxes[peer]->expected.count)
            ws_ranks_add(&senders, peer);
    return senders;
}

void ws_inflow_clear(ws_engine *engine) {
    for (unsigned peer = 0; peer < engine->config.size; peer++) {
        ws_inbox *inbox = engine->inboxes[peer];
        if (!inbox) continue;
        WS_EACH_INDEXED (&inbox->expected, message) {
            ws_index_remove(&inbox->expected, message);
            ws_settle_message(engine, message, WS_FAILED);
        }
        WS_EACH_INDEXED (&inbox->early, early) drop_early(engine, inbox, early);
        free(inbox);
        engine->inboxes[peer] = NULL;
    }
}
