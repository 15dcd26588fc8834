#include "engine/peers.h"

#define LONG_AGO (INT64_MIN / 2)

/* Offsets in a status's payload. It ends with three sets of ranks, as long as the job needs. */
enum {
    PHASE = 0,
    CAUSE = 1,
    ACTIVITY = 2,
    POSTED = 4,
    FINISHED = 12,
    ANSWERS = 20,
    PLAN_STALLED_FOR = 28,
    WITNESS = 36,
    SETS = 44,
};
enum { UNACKNOWLEDGED, ABSENT, LATE, SET_COUNT };
enum { WAITING = 1, RECEIVING = 2, AWAITING_ANY_RANK = 4 }; /* The bits of ACTIVITY. */

bool ws_peers_init(ws_peers *peers, ws_work *work) {
    unsigned size = work->endpoint->config.size;
    *peers = (ws_peers){work->endpoint, work, calloc(size, sizeof(ws_peer)), .probe_at = LONG_AGO,
                        .plan_moved_at = LONG_AGO};
    for (unsigned rank = 0; peers->by_rank && rank < size; rank++)
        peers->by_rank[rank] = (ws_peer){.heard_at = LONG_AGO, .suspected_at = WS_NEVER};
    return peers->by_rank;
}

void ws_peers_free(ws_peers *peers) {
    for (unsigned rank = 0; peers->by_rank && rank < peers->endpoint->config.size; rank++)
        free(peers->by_rank[rank].failure);
    free(peers->by_rank);
}

static unsigned set_words(const ws_peers *peers) {
    return (peers->endpoint->config.size + 63) / 64;
}

static size_t set_offset(const ws_peers *peers, unsigned set) {
    return SETS + set * set_words(peers) * sizeof(uint64_t);
}

static ws_ranks load_ranks(const ws_peers *peers, const uint8_t *payload, unsigned set) {
    ws_ranks ranks = {0};
    ws_load_set(ranks.words, payload + set_offset(peers, set), set_words(peers));
    return ranks;
}

void ws_peers_send_status(ws_peers *peers, ws_kind kind, unsigned target) {
    const ws_work *work = peers->work;
    ws_endpoint *endpoint = peers->endpoint;
    uint8_t payload[SETS + SET_COUNT * sizeof(ws_ranks)] = {0};
    ws_packet packet = {{.kind = kind}, payload, set_offset(peers, SET_COUNT), false};
    ws_ranks unacknowledged = {0}, ungranted = {0};
    ws_outflow_awaited(&work->messages.out, &unacknowledged, &ungranted);
    packet.header.sequence = ++peers->statuses;
    payload[PHASE] = work->failure.cause ? WS_STOPPED : work->is_closing ? WS_CLOSING : WS_RUNNING;
    payload[CAUSE] = work->failure.cause;
    ws_store_u64(payload + WITNESS, work->failure.witness);
    payload[ACTIVITY] = ws_is_waiting(work) * WAITING |
                        (work->is_closing && ws_has_pending(work)) * RECEIVING |
                        ws_awaits_any_rank(work) * AWAITING_ANY_RANK;
    if (target != WS_ALL_PEERS) ws_store_u64(payload + ANSWERS, peers->by_rank[target].status);
    ws_store_u64(payload + POSTED, work->stream.posted);
    ws_store_u64(payload + FINISHED, ws_stream_finished(&work->stream));
    ws_store_u64(payload + PLAN_STALLED_FOR,
                 work->plans.first ? endpoint->now - endpoint->progress_at : WS_NEVER);
    const ws_ranks *sets[SET_COUNT] = {&unacknowledged, &work->failure.absent, &work->failure.late};
    for (unsigned set = 0; set < SET_COUNT; set++)
        ws_store_set(payload + set_offset(peers, set), sets[set]->words, set_words(peers));
    if (target != WS_ALL_PEERS || endpoint->domains.turns == 1) {
        ws_transmit(endpoint, &packet, target, 0);
        return;
    }
    /* The rank that would pass a multicast on to its domain may be one that has left. */
    for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
        ws_store_u64(payload + ANSWERS, peers->by_rank[rank].status);
        if (rank != endpoint->config.rank) ws_transmit(endpoint, &packet, rank, 0);
    }
}

void ws_peers_take_status(ws_peers *peers, const ws_packet *status) {
    const uint8_t *payload = status->payload;
    ws_peer *peer = &peers->by_rank[status->header.source];
    if (status->length != set_offset(peers, SET_COUNT) || status->header.sequence <= peer->status)
        return;
    if (payload[PHASE] > WS_STOPPED || payload[CAUSE] >= WS_CAUSE_COUNT ||
        (payload[PHASE] == WS_STOPPED) != (payload[CAUSE] != WS_HEALTHY))
        return;
    if (payload[CAUSE]) {
        if (!peer->failure) peer->failure = ws_allocate(peers->endpoint, sizeof *peer->failure);
        if (!peer->failure) return;
        *peer->failure =
            (ws_failure){payload[CAUSE], ws_load_u64(payload + WITNESS),
                         load_ranks(peers, payload, ABSENT), load_ranks(peers, payload, LATE)};
    }
    ws_ranks unacknowledged = load_ranks(peers, payload, UNACKNOWLEDGED);
    peer->status = status->header.sequence;
    peer->heard_at = peers->endpoint->now;
    peer->phase = payload[PHASE];
    peer->is_waiting = payload[ACTIVITY] & WAITING;
    peer->is_receiving = payload[ACTIVITY] & RECEIVING;
    peer->awaits_any_rank = payload[ACTIVITY] & AWAITING_ANY_RANK;
    if (!(status->header.flags & WS_TO_ALL)) peer->answered = ws_load_u64(payload + ANSWERS);
    if (peer->answered > peer->statuses_when_suspected) peer->suspected_at = WS_NEVER;
    peer->posted = ws_load_u64(payload + POSTED);
    peer->finished = ws_load_u64(payload + FINISHED);
    peer->awaits_our_ack = ws_ranks_has(&unacknowledged, peers->endpoint->config.rank);
    uint64_t stalled_for = ws_load_u64(payload + PLAN_STALLED_FOR);
    if (stalled_for < (uint64_t)WS_NEVER / 2)
        peers->plan_moved_at =
            ws_later(peers->plan_moved_at, peers->endpoint->now - (ws_time)stalled_for);
    peers->any_has_left |= peer->phase != WS_RUNNING;
    ws_messages_set_closing(&peers->work->messages, status->header.source,
                            peer->phase == WS_CLOSING);
    if (status->header.kind == WS_PROBE)
        ws_peers_send_status(peers, WS_STATUS, status->header.source);
}

/* A peer that retries has missed the news of our failure, perhaps while it was stopped. */
void ws_peers_remind(ws_peers *peers, const ws_header *header) {
    if (header->kind == WS_ASK || header->kind == WS_COLLECT ||
        (header->kind == WS_SEGMENT && header->flags & WS_URGENT))
        ws_peers_send_status(peers, WS_STATUS, header->source);
}

void ws_peers_suspect(ws_peers *peers, const ws_ranks *suspects) {
    for (unsigned rank = 0; rank < peers->endpoint->config.size; rank++) {
        ws_peer *peer = &peers->by_rank[rank];
        if (!ws_ranks_has(suspects, rank)) {
            peer->suspected_at = WS_NEVER;
        } else if (rank != peers->endpoint->config.rank && !ws_ranks_has(&peers->suspects, rank)) {
            peer->suspected_at = peers->endpoint->now;
            peer->statuses_when_suspected = peers->statuses;
            peers->any_has_left = true;
        }
    }
    peers->suspects = *suspects;
}

/* One by one: the copies of a multicast, and the answers, come in a burst that a queue may cut. */
ws_time ws_peers_probe(ws_peers *peers, const ws_ranks *ranks, ws_time interval) {
    if (peers->probe_at <= peers->endpoint->now) {
        for (unsigned rank = 0; rank < peers->endpoint->config.size; rank++)
            if (ws_ranks_has(ranks, rank)) ws_peers_send_status(peers, WS_PROBE, rank);
        peers->probe_at = peers->endpoint->now + ws_jittered(peers->endpoint, interval);
    }
    /* The last probe may have been for a reason that was less pressing. */
    peers->probe_at = ws_earlier(peers->probe_at, peers->endpoint->now + 2 * interval);
    return peers->probe_at;
}
