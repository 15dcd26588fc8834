#include "engine/peers.h"

#define LONG_AGO (INT64_MIN / 2)

/* Offsets in a status's payload. */
enum {
    PHASE = 0,
    CAUSE = 1,
    WITNESS = 2,
    ACTIVITY = 3,
    POSTED = 4,
    FINISHED = 12,
    UNACKNOWLEDGED = 20,
    ABSENT = 52,
    LATE = 84,
    ANSWERS = 116,
    PLAN_STALLED_FOR = 124,
    STATUS_BYTES = 132,
};
enum { WAITING = 1, RECEIVING = 2 }; /* The bits of ACTIVITY. */

bool ws_peers_init(ws_peers *peers, ws_work *work) {
    unsigned size = work->endpoint->config.size;
    *peers = (ws_peers){work->endpoint, work, calloc(size, sizeof(ws_peer)), .probe_at = LONG_AGO,
                        .plan_moved_at = LONG_AGO};
    for (unsigned rank = 0; peers->by_rank && rank < size; rank++)
        peers->by_rank[rank] = (ws_peer){.heard_at = LONG_AGO, .suspected_at = WS_NEVER};
    return peers->by_rank;
}

void ws_peers_send_status(ws_peers *peers, ws_kind kind, unsigned target) {
    const ws_work *work = peers->work;
    ws_endpoint *endpoint = peers->endpoint;
    uint8_t payload[STATUS_BYTES] = {0};
    ws_packet packet = {.header = {.kind = kind}, .payload = payload, .length = sizeof payload};
    ws_ranks unacknowledged = {0}, ungranted = {0};
    ws_outflow_awaited(&work->messages.out, &unacknowledged, &ungranted);
    packet.header.sequence = ++peers->statuses;
    payload[PHASE] = work->failure.cause ? WS_STOPPED : work->is_closing ? WS_CLOSING : WS_RUNNING;
    payload[CAUSE] = work->failure.cause;
    payload[WITNESS] = work->failure.witness;
    payload[ACTIVITY] =
        ws_is_waiting(work) * WAITING | (work->is_closing && ws_has_pending(work)) * RECEIVING;
    if (target != WS_ALL_PEERS) ws_store_u64(payload + ANSWERS, peers->by_rank[target].status);
    ws_store_u64(payload + POSTED, work->stream.posted);
    ws_store_u64(payload + FINISHED, ws_collectives_finished(work));
    ws_store_u64(payload + PLAN_STALLED_FOR,
                 work->plans.first ? endpoint->now - endpoint->progress_at : WS_NEVER);
    ws_store_ranks(payload + UNACKNOWLEDGED, &unacknowledged);
    ws_store_ranks(payload + ABSENT, &work->failure.absent);
    ws_store_ranks(payload + LATE, &work->failure.late);
    ws_transmit(endpoint, ws_seal(endpoint, &packet), target, 0);
}

void ws_peers_take_status(ws_peers *peers, const ws_packet *status) {
    const uint8_t *payload = status->payload;
    ws_peer *peer = &peers->by_rank[status->header.source];
    if (status->length != STATUS_BYTES || status->header.sequence <= peer->status) return;
    if (payload[PHASE] > WS_STOPPED || payload[CAUSE] >= WS_CAUSE_COUNT ||
        (payload[PHASE] == WS_STOPPED) != (payload[CAUSE] != WS_HEALTHY))
        return;
    ws_ranks unacknowledged = ws_load_ranks(payload + UNACKNOWLEDGED);
    peer->status = status->header.sequence;
    peer->heard_at = peers->endpoint->now;
    peer->phase = payload[PHASE];
    peer->is_waiting = payload[ACTIVITY] & WAITING;
    peer->is_receiving = payload[ACTIVITY] & RECEIVING;
    if (!(status->header.flags & WS_TO_ALL)) peer->answered = ws_load_u64(payload + ANSWERS);
    if (peer->answered > peer->statuses_when_suspected) peer->suspected_at = WS_NEVER;
    peer->posted = ws_load_u64(payload + POSTED);
    peer->finished = ws_load_u64(payload + FINISHED);
    peer->awaits_our_ack = ws_ranks_has(&unacknowledged, peers->endpoint->config.rank);
    peer->failure = (ws_failure){payload[CAUSE], payload[WITNESS], ws_load_ranks(payload + ABSENT),
                                 ws_load_ranks(payload + LATE)};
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
