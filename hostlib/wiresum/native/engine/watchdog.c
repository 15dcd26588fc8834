#include "engine/watchdog.h"

/* A closing rank keeps probing for as long as it stays. So one that has no receive left and has
 * gone silent has left, and will acknowledge nothing more. */
static bool has_finished_closing(const ws_peers *peers, const ws_peer *peer) {
    if (peer->is_receiving) return false;
    ws_time timeout = ws_earlier(WS_CLOSE_TIMEOUT, peers->endpoint->config.timeout * 3 / 4);
    return peers->endpoint->now >= ws_later(peer->heard_at, peers->endpoint->progress_at) + timeout;
}

/* Fails at once if pending work needs a peer that has said that it will never do its part. */
static void heed_departures(ws_peers *peers) {
    const ws_endpoint *endpoint = peers->endpoint;
    const ws_collective *collective = peers->work->stream.first;
    ws_ranks senders = ws_messages_senders(&peers->work->messages), unacknowledged = {0},
             ungranted = {0};
    ws_outflow_awaited(&peers->work->messages.out, &unacknowledged, &ungranted);
    ws_failure failure = {.cause = WS_PEER_CLOSED, .witness = endpoint->config.rank};
    for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
        const ws_peer *peer = &peers->by_rank[rank];
        bool must_send = ws_ranks_has(&senders, rank), must_grant = ws_ranks_has(&ungranted, rank);
        bool must_acknowledge = ws_ranks_has(&unacknowledged, rank);
        if (peer->phase == WS_STOPPED &&
            (collective || must_send || must_grant || must_acknowledge)) {
            /* A collective that the peer finished before it failed may be about to finish here. */
            bool may_finish = collective && collective->number < peer->finished;
            if (!may_finish || endpoint->now >= endpoint->progress_at + WS_SUSPECT_TIMEOUT)
                ws_work_fail(peers->work, peer->failure);
        } else if (peer->phase == WS_CLOSING &&
                   (must_send || (must_grant && !peer->is_receiving) ||
                    (must_acknowledge && has_finished_closing(peers, peer)) ||
                    (collective && collective->number >= peer->finished))) {
            ws_ranks_add(&failure.absent, rank);
        }
        if (peers->work->failure.cause) return;
    }
    if (ws_ranks_count(&failure.absent)) ws_work_fail(peers->work, &failure);
}

/* Returns the ranks that are still in doubt. */
static ws_ranks watch_suspects(ws_peers *peers) {
    const ws_endpoint *endpoint = peers->endpoint;
    ws_ranks awaited = ws_awaited(peers->work);
    ws_failure failure = {.cause = WS_PEER_DIED, .witness = endpoint->config.rank};
    ws_ranks doubtful = {0};
    for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
        const ws_peer *peer = &peers->by_rank[rank];
        if (!ws_ranks_has(&awaited, rank)) continue;
        if (peer->suspected_at != WS_NEVER || peer->phase == WS_STOPPED)
            ws_ranks_add(&doubtful, rank);
        ws_time since =
            ws_later(ws_later(peer->suspected_at, peer->heard_at), endpoint->progress_at);
        if (endpoint->now - WS_SUSPECT_TIMEOUT >= since) ws_ranks_add(&failure.absent, rank);
    }
    if (ws_ranks_count(&failure.absent)) ws_work_fail(peers->work, &failure);
    return doubtful;
}

static ws_ranks partners(const ws_peers *peers, const ws_message *message) {
    return message && message->peer != WS_ALL_PEERS ? ws_only_rank(message->peer)
                                                    : ws_awaited(peers->work);
}

static void time_out(ws_peers *peers, const ws_stall *stall) {
    const ws_endpoint *endpoint = peers->endpoint;
    const ws_collective *collective = stall->message ? NULL : peers->work->stream.first;
    ws_ranks awaited = partners(peers, stall->message), idle = {0}, late_and_idle = {0}, left = {0},
             closed = {0};
    bool is_anyone_awaited = ws_awaits_any_rank(peers->work);
    ws_failure failure = {.cause = WS_TIMED_OUT, .witness = endpoint->config.rank};
    for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
        const ws_peer *peer = &peers->by_rank[rank];
        bool is_silent = peer->heard_at < endpoint->now - stall->timeout / 4;
        if (peer->phase == WS_CLOSING && is_silent) ws_ranks_add(&left, rank);
        if (rank == endpoint->config.rank) continue;
        if (peer->phase == WS_CLOSING && !peer->is_receiving) {
            ws_ranks_add(&closed, rank);
            continue;
        }
        if (is_silent) {
            ws_ranks_add(&failure.absent, rank);
            continue;
        }
        bool is_late =
            collective ? peer->posted <= collective->number : ws_ranks_has(&awaited, rank);
        if (is_late) ws_ranks_add(&failure.late, rank);
        if (is_late && !peer->is_waiting) ws_ranks_add(&late_and_idle, rank);
        if (!peer->is_waiting) ws_ranks_add(&idle, rank);
        is_anyone_awaited |= peer->awaits_any_rank;
    }
    /* A closed rank may still owe a collective repair, or be the sender that a receive from anyone
     * hoped for. A call that names it would have failed by now. */
    if (is_anyone_awaited) ws_ranks_join(&idle, &closed);
    /* A late rank that is itself waiting is held up by the silent ones, or else by those in no
     * call. */
    if (ws_ranks_count(&failure.absent))
        failure.late = late_and_idle;
    else if (ws_ranks_count(&failure.late) && !ws_ranks_count(&late_and_idle))
        ws_ranks_join(&failure.late, &idle);
    /* A closing rank should have stayed to serve repair, so it may have died meanwhile. */
    if (collective && !ws_ranks_count(&failure.absent) && !ws_ranks_count(&failure.late))
        failure.absent = left;
    ws_work_fail(peers->work, &failure);
}

static void add_quiet_peers(const ws_peers *peers, ws_time since, ws_ranks *ranks) {
    for (unsigned rank = 0; rank < peers->endpoint->config.size; rank++)
        if (rank != peers->endpoint->config.rank && peers->by_rank[rank].heard_at <= since)
            ws_ranks_add(ranks, rank);
}

ws_time ws_watchdog_advance(ws_peers *peers) {
    const ws_endpoint *endpoint = peers->endpoint;
    ws_ranks probed = {0};
    if (peers->any_has_left) {
        heed_departures(peers);
        probed = watch_suspects(peers);
    }
    ws_time progress_at = endpoint->progress_at;
    /* In a plan, a rank behind a relay gets nothing until the relay has a whole chunk. So the
     * peers' progress counts too. */
    if (peers->work->plans.first) progress_at = ws_later(progress_at, peers->plan_moved_at);
    ws_stall stall = ws_first_stall(peers->work, progress_at);
    ws_time deadline = stall.timeout ? stall.since + stall.timeout : WS_NEVER;
    if (endpoint->now >= deadline) time_out(peers, &stall);
    if (peers->work->failure.cause) return WS_NEVER;

    ws_time halfway = deadline - stall.timeout / 2;
    ws_time interval = stall.timeout ? ws_later(stall.timeout / 128, WS_MILLISECOND) : WS_NEVER;
    if (ws_ranks_count(&probed))
        interval = ws_earlier(interval, WS_SUSPECT_TIMEOUT / 32);
    else if (endpoint->now < halfway)
        return halfway;
    if (endpoint->now >= halfway)
        add_quiet_peers(peers, endpoint->now - stall.timeout / 16, &probed);
    return ws_earlier(ws_peers_probe(peers, &probed, interval), deadline);
}
