/* The sending end of reliable messages: one flow to each peer, and one to all of them. The start
 * of a message goes at once. The rest waits until the receivers have a place for it. */
#include "state.h"

#define EAGER_BLOCKS 96
#define LEAST_IN_FLIGHT 4
#define INITIAL_IN_FLIGHT 24
/* Acknowledgements wait behind the other direction's data, so delay cuts both flows, and the one
 * that ends up smaller idles its link. Flows therefore share this much, which fits an interface's
 * queue, before they heed delay. */
#define UNHURRIED_IN_ALL 768

typedef struct {
    ws_message *message; /* NULL once every receiver has acknowledged it. */
    uint64_t offset;
    ws_ranks lacking;
    ws_time sent_at, resend_at;
    unsigned resends;
    bool marked;
} segment;

struct ws_outflow {
    unsigned peer;
    ws_ranks receivers;
    ws_message *messages, **end; /* `end` is the last link. */
    uint64_t base, next;
    unsigned in_flight, silences;
    unsigned room;        /* What the receivers' buffers allow. */
    unsigned room_setter; /* The receiver that allows least. */
    ws_time resend_at, silence_at;
    ws_congestion congestion;
    ws_roundtrip roundtrip;
    segment segments[WS_FLOW_SPAN];
};

/* Visits each flow that exists: those to single peers, then the one to all. */
#define EACH_FLOW(engine, flow)                                                                    \
    for (unsigned peer_ = 0; (engine)->uses_messages && peer_ <= (engine)->config.size; peer_++)   \
        for (ws_outflow *flow =                                                                    \
                 (engine)->outflows[peer_ < (engine)->config.size ? peer_ : WS_ALL_PEERS];         \
             flow; flow = NULL)

uint64_t ws_eager_bytes(const ws_engine *engine) {
    return EAGER_BLOCKS / engine->config.blocks * engine->payload_bytes;
}

static ws_outflow *flow_to(ws_engine *engine, unsigned peer) {
    if (engine->outflows[peer]) return engine->outflows[peer];
    ws_outflow *flow = engine->outflows[peer] = ws_allocate(engine, sizeof *flow);
    if (!flow) return NULL;
    engine->uses_messages = true;
    flow->peer = peer;
    flow->room = LEAST_IN_FLIGHT;
    flow->room_setter = WS_ALL_PEERS;
    flow->end = &flow->messages;
    if (peer == WS_ALL_PEERS)
        flow->receivers = engine->others;
    else
        ws_ranks_add(&flow->receivers, peer);
    flow->resend_at = flow->silence_at = WS_NEVER;
    unsigned unhurried = UNHURRIED_IN_ALL / engine->config.size / engine->config.blocks;
    ws_congestion_init(&flow->congestion, &engine->governor, LEAST_IN_FLIGHT,
                       ws_smaller(unhurried, WS_FLOW_SPAN),
                       INITIAL_IN_FLIGHT / engine->config.blocks, WS_FLOW_SPAN);
    return flow;
}

static void insert(ws_outflow *flow, ws_message **link, ws_message *message) {
    message->next = *link;
    *link = message;
    if (!message->next) flow->end = &message->next;
}

static void set_room(ws_outflow *flow, unsigned room, unsigned setter) {
    flow->room = room;
    flow->room_setter = setter;
}

void ws_outflow_post(ws_engine *engine, ws_message *message) {
    ws_outflow *flow = flow_to(engine, message->peer);
    if (!flow || !ws_ranks_count(&flow->receivers)) {
        ws_settle_message(engine, message, flow ? WS_DONE : WS_FAILED);
        return;
    }
    /* Until a receiver says otherwise, every other rank may be sending to it too. */
    if (!flow->messages)
        set_room(flow, ws_buffer_share(&engine->governor, engine->config.size - 1), WS_ALL_PEERS);
    if (message->length > ws_eager_bytes(engine)) message->ungranted = flow->receivers;
    ws_message **link = message->turn ? &flow->messages : flow->end;
    while (*link && message->turn >= (*link)->turn) link = &(*link)->next;
    insert(flow, link, message);
}

void ws_outflow_grant(ws_engine *engine, unsigned peer, ws_key key) {
    ws_outflow *flow = flow_to(engine, peer);
    ws_message *grant = flow ? ws_allocate(engine, sizeof *grant) : NULL;
    if (!grant) return;
    *grant = (ws_message){.peer = peer, .key = key, .is_grant = true};
    insert(flow, &flow->messages, grant);
}

void ws_outflow_granted(ws_engine *engine, unsigned peer, ws_key key) {
    ws_outflow *flows[] = {engine->outflows[peer], engine->outflows[WS_ALL_PEERS]};
    for (int i = 0; i < 2; i++)
        for (ws_message *message = flows[i] ? flows[i]->messages : NULL; message;
             message = message->next)
            if (!memcmp(&message->key, &key, sizeof key))
                ws_ranks_remove(&message->ungranted, peer);
}

static void finish(ws_engine *engine, ws_outflow *flow, ws_message *message, ws_outcome outcome) {
    ws_message **link = &flow->messages;
    while (*link != message) link = &(*link)->next;
    *link = message->next;
    if (!*link) flow->end = link;
    if (message->is_grant)
        free(message);
    else
        ws_settle_message(engine, message, outcome);
}

static void transmit(ws_engine *engine, const ws_outflow *flow, uint64_t sequence, unsigned target,
                     uint8_t flags) {
    const segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
    const ws_message *message = part->message;
    size_t bytes = ws_smaller(message->length - part->offset, engine->payload_bytes);
    uint8_t padded[WS_MAX_PAYLOAD];
    ws_packet packet = {
        .header = {.kind = WS_SEGMENT,
                   .sequence = sequence,
                   .message = {message->key, message->length, part->offset}},
        .payload = bytes ? (const uint8_t *)message->data + part->offset : NULL,
        .length = ws_padded(bytes),
    };
    if (packet.length != bytes) {
        memset(padded + bytes, 0, packet.length - bytes);
        packet.payload = memcpy(padded, packet.payload, bytes);
    }
    ws_seal(engine, &packet);
    ws_transmit(engine, &packet, target,
                flags | (message->is_grant ? WS_GRANT : 0) |
                    (flow->peer == WS_ALL_PEERS ? WS_MULTICAST : 0));
}

static void restart_silence(ws_engine *engine, ws_outflow *flow) {
    ws_time wait = ws_backed_off(ws_silence(&flow->roundtrip), flow->silences);
    flow->silence_at = flow->in_flight ? engine->now + ws_staggered(engine, wait) : WS_NEVER;
}

static bool is_all_sent(const ws_message *message) {
    return message->started && message->offset == message->length;
}

static bool awaits_grant(const ws_engine *engine, const ws_message *message) {
    return message->offset == ws_eager_bytes(engine) && ws_ranks_count(&message->ungranted);
}

/* Returns whether the flow has room for another segment. */
static bool send_next(ws_engine *engine, ws_outflow *flow, unsigned share) {
    unsigned room = ws_smaller(flow->room, share);
    ws_message *message = flow->messages;
    while (message && (is_all_sent(message) || awaits_grant(engine, message)))
        message = message->next;
    if (!message || flow->next == flow->base + WS_FLOW_SPAN || flow->in_flight >= room ||
        !ws_congestion_allows(&flow->congestion, flow->in_flight))
        return false;
    flow->segments[flow->next % WS_FLOW_SPAN] = (segment){
        .message = message,
        .offset = message->offset,
        .lacking = flow->receivers,
        .sent_at = engine->now,
        .resend_at = WS_NEVER,
    };
    ws_congestion_sent(&flow->congestion, engine->now);
    /* A receiver waits for several segments, which so small a window would never give it. */
    bool stalls = (flow->in_flight + 1) * engine->config.blocks < WS_BLOCKS_PER_ACK &&
                  (flow->in_flight + 1 >= room ||
                   !ws_congestion_allows(&flow->congestion, flow->in_flight + 1));
    transmit(engine, flow, flow->next++, flow->peer, stalls ? WS_URGENT : 0);
    message->started = true;
    message->offset = ws_smaller(message->offset + engine->payload_bytes, message->length);
    message->unacknowledged++;
    if (!flow->in_flight++) restart_silence(engine, flow);
    return true;
}

static void resend(ws_engine *engine, ws_outflow *flow, uint64_t sequence) {
    segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
    /* A multicast is tried only once more, since a short queue may always drop the same copies. */
    bool multicasts = !part->resends && ws_ranks_count(&part->lacking) > 1;
    if (multicasts) transmit(engine, flow, sequence, WS_ALL_PEERS, WS_URGENT);
    for (unsigned rank = 0; !multicasts && rank < engine->config.size; rank++)
        if (ws_ranks_has(&part->lacking, rank)) transmit(engine, flow, sequence, rank, WS_URGENT);
    part->resends++;
    engine->statistics.retransmits++;
    engine->statistics.segments_resent++;
}

static void resend_overdue(ws_engine *engine, ws_outflow *flow) {
    flow->resend_at = WS_NEVER;
    for (uint64_t sequence = flow->base; sequence < flow->next; sequence++) {
        segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
        if (!part->message) continue;
        if (part->resend_at <= engine->now) {
            ws_congestion_lost(&flow->congestion);
            resend(engine, flow, sequence);
            part->resend_at =
                engine->now + ws_backed_off(ws_patience(&flow->roundtrip), part->resends / 2);
        }
        flow->resend_at = ws_earlier(flow->resend_at, part->resend_at);
    }
}

/* The newest segment's acknowledgement will expose any others that are lost. */
static void break_silence(ws_engine *engine, ws_outflow *flow) {
    uint64_t newest = flow->next - 1;
    resend(engine, flow, flow->base);
    if (newest != flow->base && flow->segments[newest % WS_FLOW_SPAN].message)
        resend(engine, flow, newest);
    engine->statistics.segment_timeouts++;
    flow->silences++;
    restart_silence(engine, flow);
}

static void delivered(ws_engine *engine, ws_outflow *flow, segment *part) {
    ws_message *message = part->message;
    ws_time trip = part->resends ? 0 : ws_later(engine->now - part->sent_at, 1);
    if (trip) ws_roundtrip_sample(&flow->roundtrip, trip);
    ws_congestion_delivered(&flow->congestion, engine->now, trip, part->marked);
    part->message = NULL;
    flow->in_flight--;
    flow->silences = 0;
    restart_silence(engine, flow);
    if (!--message->unacknowledged && is_all_sent(message)) finish(engine, flow, message, WS_DONE);
}

void ws_outflow_acknowledged(ws_engine *engine, const ws_header *ack) {
    ws_outflow *flow = engine->outflows[ack->flags & WS_MULTICAST ? WS_ALL_PEERS : ack->source];
    if (!flow || ack->sequence > flow->next) return;
    unsigned marks = ack->marks, room = ack->room ? ack->room : WS_FLOW_SPAN;
    if (room < flow->room || flow->room_setter == ack->source || flow->room_setter == WS_ALL_PEERS)
        set_room(flow, room, ack->source);
    bool overtaken = false;
    for (uint64_t sequence = flow->next; sequence-- > flow->base;) {
        segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
        uint64_t ahead = sequence - ack->sequence;
        bool arrived = sequence < ack->sequence ||
                       (ahead < WS_FLOW_SPAN && ws_ranks_has(&ack->received, ahead));
        overtaken |= arrived;
        if (!part->message || !ws_ranks_has(&part->lacking, ack->source)) continue;
        if (arrived) {
            engine->liveness.progress_at = engine->now;
            ws_ranks_remove(&part->lacking, ack->source);
            part->marked |= marks > 0;
            marks -= marks > 0;
            if (!ws_ranks_count(&part->lacking)) delivered(engine, flow, part);
        } else if (overtaken && part->resend_at == WS_NEVER) {
            part->resend_at = engine->now + ws_patience(&flow->roundtrip) / 2;
            flow->resend_at = ws_earlier(flow->resend_at, part->resend_at);
        }
    }
    while (flow->base < flow->next && !flow->segments[flow->base % WS_FLOW_SPAN].message)
        flow->base++;
}

ws_time ws_outflow_advance(ws_engine *engine) {
    ws_time next = WS_NEVER;
    /* What this rank sends must fit its own buffer, and that of a software switch. */
    unsigned flows = 0;
    EACH_FLOW (engine, flow) flows += flow->messages && !flow->messages->is_grant;
    unsigned share = ws_buffer_share(&engine->governor, flows);
    EACH_FLOW (engine, flow) {
        if (flow->resend_at <= engine->now) resend_overdue(engine, flow);
        if (flow->silence_at <= engine->now) break_silence(engine, flow);
        while (send_next(engine, flow, share)) continue;
        next = ws_earlier(next, ws_earlier(flow->resend_at, flow->silence_at));
    }
    return next;
}

static void add_unfinished_receivers(const ws_outflow *flow, const ws_message *message,
                                     ws_ranks *ranks) {
    if (flow->peer != WS_ALL_PEERS || !is_all_sent(message)) {
        ws_ranks_join(ranks, &flow->receivers);
        return;
    }
    for (uint64_t sequence = flow->base; sequence < flow->next; sequence++) {
        const segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
        if (part->message == message) ws_ranks_join(ranks, &part->lacking);
    }
}

void ws_outflow_awaited(const ws_engine *engine, ws_ranks *unacknowledged, ws_ranks *ungranted) {
    EACH_FLOW (engine, flow) {
        for (const ws_message *message = flow->messages; message; message = message->next) {
            if (awaits_grant(engine, message) && !message->unacknowledged)
                ws_ranks_join(ungranted, &message->ungranted);
            else if (!message->is_grant)
                add_unfinished_receivers(flow, message, unacknowledged);
        }
    }
}

void ws_outflow_clear(ws_engine *engine) {
    EACH_FLOW (engine, flow) {
        while (flow->messages) finish(engine, flow, flow->messages, WS_FAILED);
        engine->outflows[flow->peer] = NULL;
        free(flow);
    }
}
