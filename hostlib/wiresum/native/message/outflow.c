#include "message/outflow.h"

#include "congestion/loss_timer.h"
#include "message/pace.h"

#define EAGER_BLOCKS 96
#define LOSS_FLOOR_PACKETS 4
#define INITIAL_BLOCKS 24
/* Acknowledgements wait behind the other direction's data, so delay cuts both flows, and the one
 * that ends up smaller idles its link. A rank's flows therefore share this much, which fits an
 * interface's queue, before they heed delay. */
#define SHARED_DELAY_FLOOR_BLOCKS 768
/* No mark warns of a router's queue, which may be shorter than that. */
#define ROUTED_DELAY_FLOOR_BLOCKS 320
#define RESENDS_PER_BACKOFF 2

typedef struct {
    ws_message *message; /* NULL once every receiver has acknowledged it. */
    uint64_t offset;
    unsigned lacking; /* How many receivers have not. */
    bool marked;
} segment;

struct ws_outflow {
    ws_endpoint *endpoint;
    unsigned peer;
    ws_ranks receivers;
    unsigned receiver_count;
    ws_message *messages, **end; /* `end` is the last link. */
    unsigned room;               /* The segments in flight that the receivers' buffers allow. */
    unsigned room_setter;        /* The receiver that allows least. */
    ws_congestion congestion;
    ws_loss_timer loss;
    ws_sent sent[WS_FLOW_SPAN];
    segment segments[WS_FLOW_SPAN];
    ws_ranks lacking[]; /* For each segment, in the flow to all. */
};

/* Each rank begins with the next, or all would send their first windows to rank 0 together. */
static unsigned place_in_turn(const ws_config *config, unsigned turn) {
    unsigned peer = config->rank + turn;
    return turn == config->size ? turn : peer < config->size ? peer : peer - config->size;
}

/* Visits each flow that exists: those to single peers, then the one to all. */
#define EACH_FLOW(out, flow)                                                                       \
    for (unsigned i_ = 0, size_ = out->endpoint->config.size; out->has_flows && i_ <= size_; i_++) \
        for (ws_outflow *flow = out->flows[place_in_turn(&out->endpoint->config, i_)]; flow;       \
             flow = NULL)

uint64_t ws_eager_bytes(const ws_endpoint *endpoint) {
    return EAGER_BLOCKS / endpoint->config.blocks * endpoint->payload_bytes;
}

static ws_outflow **place_of(const ws_outflows *out, unsigned peer) {
    return &out->flows[peer == WS_ALL_PEERS ? out->endpoint->config.size : peer];
}

/* For a segment that is still in flight. */
static const ws_ranks *lacking(const ws_outflow *flow, uint64_t sequence) {
    return flow->peer == WS_ALL_PEERS ? &flow->lacking[sequence % WS_FLOW_SPAN] : &flow->receivers;
}

static ws_outflow *flow_to(ws_outflows *out, unsigned peer) {
    ws_outflow **place = place_of(out, peer);
    if (*place) return *place;
    const ws_config *config = &out->endpoint->config;
    size_t sets = peer == WS_ALL_PEERS ? WS_FLOW_SPAN : 0;
    ws_outflow *flow = *place = ws_allocate(out->endpoint, sizeof *flow + sets * sizeof(ws_ranks));
    if (!flow) return NULL;
    out->has_flows = true;
    flow->endpoint = out->endpoint;
    flow->peer = peer;
    flow->room = LOSS_FLOOR_PACKETS;
    flow->room_setter = WS_ALL_PEERS;
    flow->end = &flow->messages;
    flow->receivers = peer == WS_ALL_PEERS ? out->endpoint->others : ws_only_rank(peer);
    flow->receiver_count = ws_ranks_count(&flow->receivers);
    flow->loss = ws_loss_timer_new(out->endpoint, flow->sent, WS_FLOW_SPAN);
    bool is_routed = ws_is_routed(out->endpoint);
    unsigned shared = is_routed ? ROUTED_DELAY_FLOOR_BLOCKS : SHARED_DELAY_FLOOR_BLOCKS;
    unsigned share = shared / config->size / config->blocks;
    unsigned initial = INITIAL_BLOCKS / config->blocks;
    ws_cwnd limits = {.size = is_routed ? ws_smaller(initial, share / 2) : initial,
                      .most = WS_FLOW_SPAN,
                      .loss_floor = LOSS_FLOOR_PACKETS,
                      .delay_floor = fmax(ws_smaller(share, WS_FLOW_SPAN), LOSS_FLOOR_PACKETS)};
    ws_congestion_init(&flow->congestion, out->manager, limits);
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

void ws_outflow_post(ws_outflows *out, ws_message *message) {
    ws_endpoint *endpoint = out->endpoint;
    ws_outflow *flow = flow_to(out, message->peer);
    if (!flow || !flow->receiver_count) {
        ws_message_complete(endpoint, message, flow ? WS_DONE : WS_FAILED);
        return;
    }
    /* Until a receiver says otherwise, every other rank may be sending to it too. */
    if (!flow->messages)
        set_room(flow, ws_capacity_share(out->manager, endpoint->config.size - 1), WS_ALL_PEERS);
    if (message->length > ws_eager_bytes(endpoint)) message->ungranted = flow->receivers;
    ws_message **link = message->order ? &flow->messages : flow->end;
    while (*link && message->order >= (*link)->order) link = &(*link)->next;
    insert(flow, link, message);
}

void ws_outflow_send_grant(ws_outflows *out, unsigned peer, ws_key key) {
    ws_outflow *flow = flow_to(out, peer);
    ws_message *grant = flow ? ws_allocate(out->endpoint, sizeof *grant) : NULL;
    if (!grant) return;
    *grant = (ws_message){.peer = peer, .key = key, .is_grant = true};
    insert(flow, &flow->messages, grant);
}

void ws_outflow_take_grant(ws_outflows *out, unsigned peer, ws_key key) {
    ws_outflow *flows[] = {*place_of(out, peer), *place_of(out, WS_ALL_PEERS)};
    for (int i = 0; i < 2; i++)
        for (ws_message *each = flows[i] ? flows[i]->messages : NULL; each; each = each->next)
            if (!memcmp(&each->key, &key, sizeof key)) ws_ranks_remove(&each->ungranted, peer);
}

static void finish(ws_outflow *flow, ws_message *message, ws_outcome outcome) {
    ws_message **link = &flow->messages;
    while (*link != message) link = &(*link)->next;
    *link = message->next;
    if (!*link) flow->end = link;
    if (message->is_grant)
        free(message);
    else
        ws_message_complete(flow->endpoint, message, outcome);
}

static void transmit(const ws_outflow *flow, uint64_t sequence, unsigned peer, uint8_t flags) {
    const segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
    const ws_message *message = part->message;
    size_t bytes = ws_smaller(message->length - part->offset, flow->endpoint->payload_bytes);
    uint8_t padded[WS_MAX_PAYLOAD];
    ws_packet packet = {.header = {.kind = WS_SEGMENT,
                                   .sequence = sequence,
                                   .message = {message->key, message->length, part->offset}},
                        .payload = bytes ? (const uint8_t *)message->data + part->offset : NULL,
                        .length = ws_padded(bytes)};
    if (packet.length != bytes) {
        memset(padded + bytes, 0, packet.length - bytes);
        packet.payload = memcpy(padded, packet.payload, bytes);
    }
    flags |= (message->is_grant ? WS_GRANT : 0) | (flow->peer == WS_ALL_PEERS ? WS_MULTICAST : 0);
    if (message->is_broadcast && peer == WS_ALL_PEERS && ws_is_routed(flow->endpoint))
        flags |= WS_RELAY;
    ws_transmit(flow->endpoint, &packet, peer, flags);
}

static bool is_of_allgather(const ws_outflow *flow, const ws_message *message) {
    return flow->peer == WS_ALL_PEERS && !message->is_broadcast;
}

static bool is_all_sent(const ws_message *message) {
    return message->started && message->offset == message->length;
}

static bool awaits_grant(const ws_endpoint *endpoint, const ws_message *message) {
    return message->offset == ws_eager_bytes(endpoint) && ws_ranks_count(&message->ungranted);
}

/* Returns whether it sent a segment. */
static bool send_next(ws_outflow *flow, unsigned share, ws_pace pace) {
    const ws_endpoint *endpoint = flow->endpoint;
    ws_loss_timer *loss = &flow->loss;
    unsigned room = ws_smaller(flow->room, share);
    ws_message *message = flow->messages;
    while (message && (is_all_sent(message) || awaits_grant(endpoint, message)))
        message = message->next;
    if (!message || loss->next == loss->base + WS_FLOW_SPAN || loss->in_flight >= room ||
        !ws_congestion_allows(&flow->congestion, loss->in_flight))
        return false;
    if (ws_pace_holds(pace, message, flow->congestion.cwnd.size * endpoint->payload_bytes)) {
        /* The window must go on growing, or other jobs' flows would take the link. */
        flow->congestion.cwnd.was_full = true;
        return false;
    }
    if (is_of_allgather(flow, message)) {
        ws_scatter_pace *scatter_pace = &flow->congestion.manager->scatter_pace;
        if (!ws_scatter_pace_allows(scatter_pace)) return false;
        ws_scatter_pace_segment_sent(scatter_pace);
    }
    uint64_t sequence = ws_loss_sent(loss);
    flow->segments[sequence % WS_FLOW_SPAN] =
        (segment){.message = message, .offset = message->offset, .lacking = flow->receiver_count};
    if (flow->peer == WS_ALL_PEERS) flow->lacking[sequence % WS_FLOW_SPAN] = flow->receivers;
    ws_congestion_sent(&flow->congestion, endpoint->now);
    /* A receiver acknowledges several segments at once, and so small a window never holds them. */
    bool stalls =
        loss->in_flight * endpoint->config.blocks < WS_BLOCKS_PER_ACK &&
        (loss->in_flight >= room || !ws_congestion_allows(&flow->congestion, loss->in_flight));
    transmit(flow, sequence, flow->peer, stalls ? WS_URGENT : 0);
    message->started = true;
    message->offset = ws_smaller(message->offset + endpoint->payload_bytes, message->length);
    message->unacknowledged++;
    return true;
}

static void resend(void *sender, uint64_t sequence) {
    ws_outflow *flow = sender;
    const segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
    /* A multicast is tried only once more, since a short queue may always drop the same copies. */
    bool multicasts = !ws_sent_at(&flow->loss, sequence)->retries++ && part->lacking > 1;
    if (multicasts) transmit(flow, sequence, WS_ALL_PEERS, WS_URGENT);
    for (unsigned rank = 0; !multicasts && rank < flow->endpoint->config.size; rank++)
        if (ws_ranks_has(lacking(flow, sequence), rank)) transmit(flow, sequence, rank, WS_URGENT);
    flow->endpoint->statistics.retransmits++;
    flow->endpoint->statistics.segments_resent++;
}

static ws_time resend_overdue(void *sender, uint64_t sequence) {
    ws_outflow *flow = sender;
    ws_congestion_lost(&flow->congestion);
    resend(flow, sequence);
    unsigned backoffs = ws_sent_at(&flow->loss, sequence)->retries / RESENDS_PER_BACKOFF;
    return flow->endpoint->now + ws_backed_off(ws_loss_delay(&flow->loss.rtt), backoffs);
}

static void delivered(ws_outflow *flow, uint64_t sequence, segment *part) {
    ws_loss_timer *loss = &flow->loss;
    ws_message *message = part->message;
    ws_time rtt = ws_sent_at(loss, sequence)->retries ? 0 : ws_loss_sample(loss, sequence);
    /* A scatter that sets the pace meets the same marks, and slows down for both. */
    bool is_paced =
        is_of_allgather(flow, message) && flow->congestion.manager->scatter_pace.is_scattering;
    ws_congestion_delivered(&flow->congestion, flow->endpoint->now, rtt, part->marked && !is_paced);
    ws_loss_answered(loss, sequence);
    part->message = NULL;
    if (!--message->unacknowledged && is_all_sent(message)) finish(flow, message, WS_DONE);
}

void ws_outflow_take_ack(ws_outflows *out, const ws_header *ack) {
    ws_outflow *flow = *place_of(out, ack->flags & WS_MULTICAST ? WS_ALL_PEERS : ack->source);
    if (!flow || ack->sequence > flow->loss.next) return;
    ws_loss_timer *loss = &flow->loss;
    unsigned marks = ack->marks, room = ack->room ? ack->room : WS_FLOW_SPAN;
    if (room < flow->room || flow->room_setter == ack->source || flow->room_setter == WS_ALL_PEERS)
        set_room(flow, room, ack->source);
    bool overtaken = false;
    for (uint64_t sequence = loss->next; sequence-- > loss->base;) {
        segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
        uint64_t ahead = sequence - ack->sequence;
        bool arrived = sequence < ack->sequence ||
                       (ahead < WS_FLOW_SPAN && ws_bitmap_has(&ack->received, ahead));
        overtaken |= arrived;
        if (!part->message || !ws_ranks_has(lacking(flow, sequence), ack->source)) continue;
        if (arrived) {
            out->endpoint->progress_at = out->endpoint->now;
            if (flow->peer == WS_ALL_PEERS)
                ws_ranks_remove(&flow->lacking[sequence % WS_FLOW_SPAN], ack->source);
            part->marked |= marks > 0;
            marks -= marks > 0;
            if (!--part->lacking) delivered(flow, sequence, part);
        } else if (overtaken && ws_sent_at(loss, sequence)->overdue_at == WS_NEVER) {
            ws_loss_suspect(loss, sequence, out->endpoint->now + ws_loss_delay(&loss->rtt) / 2);
        }
    }
}

ws_time ws_outflow_advance(ws_outflows *out) {
    ws_time next = WS_NEVER;
    /* What this rank sends must fit its own buffer, and that of a software switch. */
    unsigned flows = 0;
    EACH_FLOW (out, flow) flows += flow->messages && !flow->messages->is_grant;
    unsigned share = ws_capacity_share(out->manager, flows);
    ws_pace pace = ws_pace_now(out->pending, out->endpoint->now);
    uint64_t *timeouts = &out->endpoint->statistics.segment_timeouts;
    EACH_FLOW (out, flow) {
        ws_loss_advance(&flow->loss, &(ws_loss_handler){resend_overdue, resend, flow, timeouts});
        while (send_next(flow, share, pace)) continue;
        next = ws_earlier(next, ws_earlier(flow->loss.overdue_at, flow->loss.timeout_at));
    }
    return next;
}

bool ws_outflow_has_more(const ws_outflows *out) {
    EACH_FLOW (out, flow) {
        const ws_message *first = flow->messages;
        if (first && !is_all_sent(first) && !awaits_grant(out->endpoint, first)) return true;
    }
    return false;
}

static void add_unfinished_receivers(const ws_outflow *flow, const ws_message *message,
                                     ws_ranks *ranks) {
    if (flow->peer != WS_ALL_PEERS || !is_all_sent(message)) {
        ws_ranks_join(ranks, &flow->receivers);
        return;
    }
    for (uint64_t sequence = flow->loss.base; sequence < flow->loss.next; sequence++) {
        const segment *part = &flow->segments[sequence % WS_FLOW_SPAN];
        if (part->message == message) ws_ranks_join(ranks, lacking(flow, sequence));
    }
}

void ws_outflow_awaited(const ws_outflows *out, ws_ranks *unacknowledged, ws_ranks *ungranted) {
    EACH_FLOW (out, flow) {
        for (const ws_message *message = flow->messages; message; message = message->next) {
            if (awaits_grant(out->endpoint, message) && !message->unacknowledged)
                ws_ranks_join(ungranted, &message->ungranted);
            else if (!message->is_grant)
                add_unfinished_receivers(flow, message, unacknowledged);
        }
    }
}

void ws_outflow_fail(ws_outflows *out) {
    EACH_FLOW (out, flow) {
        while (flow->messages) finish(flow, flow->messages, WS_FAILED);
        *place_of(out, flow->peer) = NULL;
        free(flow);
    }
}
