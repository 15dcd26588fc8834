#include "engine/closing.h"

#define FIRST_NOTICE_INTERVAL (5 * WS_MILLISECOND)

static ws_notice begin_notice(ws_peers *peers) {
    peers->probe_at = peers->endpoint->now;
    return (ws_notice){peers->endpoint->now, peers->statuses};
}

static ws_time repeat_notice(ws_peers *peers, ws_notice notice, const ws_ranks *ranks) {
    ws_time back_off = ws_earlier((peers->endpoint->now - notice.at) / 4, 100 * WS_MILLISECOND);
    return ws_peers_probe(peers, ranks, FIRST_NOTICE_INTERVAL + back_off);
}

static void withdraw_receives(ws_work *work) {
    ws_message *first;
    while ((first = ws_next_standalone(&work->messages.pending, NULL)) && first->ordinals &&
           !first->started)
        ws_matcher_withdraw(&work->messages.matcher, first, WS_WITHDRAWN);
    if (ws_has_pending(work)) ws_work_abort(work, WS_ABORTED);
}

void ws_closing_begin(ws_closing *closing, bool after_receives) {
    ws_work *work = closing->peers->work;
    bool only_receives = !ws_is_in_collective(work);
    for (ws_message *each = NULL; (each = ws_next_standalone(&work->messages.pending, each));)
        only_receives &= each->ordinals != NULL;
    if (!only_receives) ws_work_abort(work, WS_ABORTED);
    if (!work->is_closing) closing->of_close = begin_notice(closing->peers);
    work->is_closing = true;
    if (!after_receives) withdraw_receives(work);
}

static void finish(ws_closing *closing) {
    closing->is_closed = true;
    closing->peers->endpoint->completions++;
}

static bool is_listening(const ws_peer *peer) {
    return peer->phase == WS_RUNNING || peer->is_receiving;
}

static bool may_need_us(const ws_closing *closing, const ws_peer *peer) {
    ws_time now = closing->peers->endpoint->now;
    if (!is_listening(peer)) return false;
    /* A status that was long under way says nothing of what the peer has sent us since. */
    bool is_fresh = peer->answered > closing->of_close.statuses;
    bool has_caught_up = peer->finished >= ws_stream_finished(&closing->peers->work->stream);
    if (is_fresh && has_caught_up && !peer->awaits_our_ack) return false;
    if (peer->suspected_at != WS_NEVER)
        return now < ws_later(peer->heard_at, peer->suspected_at) + WS_SUSPECT_TIMEOUT;
    return now < ws_later(peer->heard_at, closing->of_close.at) + WS_CLOSE_TIMEOUT;
}

/* Serves repair until each peer has finished all that we took part in, and lets receives end. */
static ws_time linger(ws_closing *closing, ws_peers *peers) {
    const ws_endpoint *endpoint = peers->endpoint;
    const ws_config *config = &endpoint->config;
    ws_time deadline = ws_later(closing->of_close.at, endpoint->progress_at) + config->timeout;
    if (endpoint->now >= deadline) withdraw_receives(peers->work);
    if (peers->work->failure.cause) return endpoint->now;
    /* After the last receive, ask again: its sender may still lack our acknowledgement. */
    bool is_receiving = ws_has_pending(peers->work);
    if (closing->is_receiving && !is_receiving) closing->of_close = begin_notice(peers);
    closing->is_receiving = is_receiving;

    ws_ranks needy = {0};
    for (unsigned rank = 0; rank < config->size; rank++)
        if (rank != config->rank && may_need_us(closing, &peers->by_rank[rank]))
            ws_ranks_add(&needy, rank);
    if (ws_ranks_count(&needy) && endpoint->now < closing->of_close.at + config->timeout)
        return repeat_notice(peers, closing->of_close, &needy);
    if (is_receiving) return deadline;
    /* Nobody answers the last status, so it is sent twice. */
    for (int copy = 0; copy < 2; copy++) ws_peers_send_status(peers, WS_STATUS, WS_ALL_PEERS);
    finish(closing);
    return WS_NEVER;
}

/* A peer that missed the news would wait for its own timeout, and then blame this rank. */
static ws_time announce_failure(ws_closing *closing, ws_peers *peers) {
    const ws_endpoint *endpoint = peers->endpoint;
    if (!closing->has_announced_failure) {
        closing->has_announced_failure = true;
        closing->of_failure = begin_notice(peers);
        ws_peers_send_status(peers, WS_STATUS, WS_ALL_PEERS);
    }
    ws_ranks unaware = {0};
    for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
        const ws_peer *peer = &peers->by_rank[rank];
        if (rank != endpoint->config.rank && is_listening(peer) &&
            peer->answered <= closing->of_failure.statuses && peer->suspected_at == WS_NEVER &&
            !ws_ranks_has(&peers->work->failure.absent, rank))
            ws_ranks_add(&unaware, rank);
    }
    if (ws_ranks_count(&unaware) && endpoint->now < closing->of_failure.at + WS_SUSPECT_TIMEOUT)
        return repeat_notice(peers, closing->of_failure, &unaware);
    if (peers->work->is_closing) finish(closing);
    return WS_NEVER;
}

ws_time ws_closing_advance(ws_closing *closing) {
    ws_peers *peers = closing->peers;
    if (peers->work->failure.cause) return announce_failure(closing, peers);
    return peers->work->is_closing ? linger(closing, peers) : WS_NEVER;
}
