/* Deadlines, blame and closing. A stalled rank asks the others how far they are, so that its error
 * can name who is at fault. A rank that fails or closes says so, and spares them the wait. */
#include "state.h"

/* How long a suspected rank, or any rank while we close, may stay silent. */
#define SUSPECT_SILENCE (WS_SECOND)
#define CLOSING_SILENCE (3 * WS_SECOND)
#define FAREWELL_INTERVAL (5 * WS_MILLISECOND)
#define LONG_AGO (INT64_MIN / 2)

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

bool ws_liveness_init(ws_engine *engine) {
    ws_liveness *liveness = &engine->liveness;
    liveness->peers = calloc(engine->config.size, sizeof *liveness->peers);
    liveness->probe_at = liveness->plan_moved_at = LONG_AGO;
    liveness->closing.at = liveness->failing.at = liveness->due_at = WS_NEVER;
    for (unsigned rank = 0; liveness->peers && rank < engine->config.size; rank++)
        liveness->peers[rank] = (ws_peer){.heard_at = LONG_AGO, .suspected_at = WS_NEVER};
    return liveness->peers;
}

static uint64_t finished(const ws_engine *engine) {
    return engine->stream.first ? engine->stream.first->number : engine->stream.posted;
}

static void send_status(ws_engine *engine, ws_kind kind, unsigned target) {
    uint8_t payload[STATUS_BYTES] = {0};
    ws_packet packet = {.header = {.kind = kind}, .payload = payload, .length = sizeof payload};
    ws_ranks unacknowledged = {0}, ungranted = {0};
    ws_outflow_awaited(engine, &unacknowledged, &ungranted);
    bool closing = engine->liveness.closing.at != WS_NEVER;
    packet.header.sequence = ++engine->liveness.statuses;
    payload[PHASE] = engine->failure.cause ? WS_STOPPED : closing ? WS_CLOSING : WS_RUNNING;
    payload[CAUSE] = engine->failure.cause;
    payload[WITNESS] = engine->failure.witness;
    payload[ACTIVITY] =
        ws_is_waiting(engine) * WAITING | (closing && ws_has_pending(engine)) * RECEIVING;
    if (target != WS_ALL_PEERS)
        ws_store_u64(payload + ANSWERS, engine->liveness.peers[target].status);
    ws_store_u64(payload + POSTED, engine->stream.posted);
    ws_store_u64(payload + FINISHED, finished(engine));
    ws_store_u64(payload + PLAN_STALLED_FOR,
                 engine->plans ? engine->now - engine->liveness.progress_at : WS_NEVER);
    ws_store_ranks(payload + UNACKNOWLEDGED, &unacknowledged);
    ws_store_ranks(payload + ABSENT, &engine->failure.absent);
    ws_store_ranks(payload + LATE, &engine->failure.late);
    ws_seal(engine, &packet);
    ws_transmit(engine, &packet, target, 0);
}

/* A rank closes only once all that it sent has been acknowledged, so nothing more will come. */
static void end_hopeless_receives(ws_engine *engine) {
    for (ws_message *message = ws_next_own_message(engine, NULL), *next; message; message = next) {
        next = ws_next_own_message(engine, message);
        if (ws_senders_have_closed(engine, message))
            ws_deferred_withdraw(engine, message, WS_NO_SENDER);
    }
}

void ws_liveness_status(ws_engine *engine, const ws_packet *status) {
    const uint8_t *payload = status->payload;
    ws_peer *peer = &engine->liveness.peers[status->header.source];
    if (status->length != STATUS_BYTES || status->header.sequence <= peer->status) return;
    if (payload[PHASE] > WS_STOPPED || payload[CAUSE] >= WS_CAUSE_COUNT ||
        (payload[PHASE] == WS_STOPPED) != (payload[CAUSE] != WS_HEALTHY))
        return;
    ws_ranks unacknowledged = ws_load_ranks(payload + UNACKNOWLEDGED);
    bool begins_closing = payload[PHASE] == WS_CLOSING && peer->phase != WS_CLOSING;
    peer->status = status->header.sequence;
    peer->heard_at = engine->now;
    peer->phase = payload[PHASE];
    peer->is_waiting = payload[ACTIVITY] & WAITING;
    peer->is_receiving = payload[ACTIVITY] & RECEIVING;
    if (!(status->header.flags & WS_TO_ALL)) peer->answered = ws_load_u64(payload + ANSWERS);
    if (peer->answered > peer->statuses_when_suspected) peer->suspected_at = WS_NEVER;
    peer->posted = ws_load_u64(payload + POSTED);
    peer->finished = ws_load_u64(payload + FINISHED);
    peer->awaits_our_ack = ws_ranks_has(&unacknowledged, engine->config.rank);
    peer->failure = (ws_failure){payload[CAUSE], payload[WITNESS], ws_load_ranks(payload + ABSENT),
                                 ws_load_ranks(payload + LATE)};
    uint64_t stalled_for = ws_load_u64(payload + PLAN_STALLED_FOR);
    if (stalled_for < (uint64_t)WS_NEVER / 2)
        engine->liveness.plan_moved_at =
            ws_later(engine->liveness.plan_moved_at, engine->now - (ws_time)stalled_for);
    engine->liveness.any_peer_left |= peer->phase != WS_RUNNING;
    if (begins_closing) end_hopeless_receives(engine);
    if (status->header.kind == WS_PROBE) send_status(engine, WS_STATUS, status->header.source);
}

/* A peer that retries has missed the news of our failure, perhaps while it was stopped. */
void ws_liveness_remind(ws_engine *engine, const ws_header *header) {
    if (header->kind == WS_ASK || header->kind == WS_COLLECT ||
        (header->kind == WS_SEGMENT && header->flags & WS_URGENT))
        send_status(engine, WS_STATUS, header->source);
}

void ws_engine_suspect(ws_engine *engine, const ws_ranks *suspects, ws_time now) {
    ws_liveness *liveness = &engine->liveness;
    for (unsigned rank = 0; rank < engine->config.size; rank++) {
        ws_peer *peer = &liveness->peers[rank];
        if (!ws_ranks_has(suspects, rank)) {
            peer->suspected_at = WS_NEVER;
        } else if (rank != engine->config.rank && !ws_ranks_has(&liveness->suspects, rank)) {
            peer->suspected_at = now;
            peer->statuses_when_suspected = liveness->statuses;
            liveness->any_peer_left = true;
        }
    }
    liveness->suspects = *suspects;
}

/* One by one: the copies of a multicast, and the answers, come in a burst that a queue may cut. */
static ws_time probe_every(ws_engine *engine, const ws_ranks *ranks, ws_time interval) {
    ws_liveness *liveness = &engine->liveness;
    if (liveness->probe_at <= engine->now) {
        for (unsigned rank = 0; rank < engine->config.size; rank++)
            if (ws_ranks_has(ranks, rank)) send_status(engine, WS_PROBE, rank);
        liveness->probe_at = engine->now + ws_staggered(engine, interval);
    }
    /* The last probe may have been for a reason that was less pressing. */
    liveness->probe_at = ws_earlier(liveness->probe_at, engine->now + 2 * interval);
    return liveness->probe_at;
}

/* After its receives a closing rank probes while it lingers, so once silent it will acknowledge
 * nothing more. */
static bool has_finished_closing(const ws_engine *engine, const ws_peer *peer) {
    if (peer->is_receiving) return false;
    ws_time silence = ws_earlier(CLOSING_SILENCE, engine->config.timeout * 3 / 4);
    return engine->now >= ws_later(peer->heard_at, engine->liveness.progress_at) + silence;
}

/* Fails at once if pending work needs a peer that has said that it will never do its part. */
static void heed_departures(ws_engine *engine) {
    const ws_collective *collective = engine->stream.first;
    ws_ranks senders = ws_inflow_awaited(engine), unacknowledged = {0}, ungranted = {0};
    ws_outflow_awaited(engine, &unacknowledged, &ungranted);
    ws_failure failure = {.cause = WS_PEER_CLOSED, .witness = engine->config.rank};
    for (unsigned rank = 0; rank < engine->config.size; rank++) {
        const ws_peer *peer = &engine->liveness.peers[rank];
        bool must_send = ws_ranks_has(&senders, rank), must_grant = ws_ranks_has(&ungranted, rank);
        bool must_acknowledge = ws_ranks_has(&unacknowledged, rank);
        if (peer->phase == WS_STOPPED &&
            (collective || must_send || must_grant || must_acknowledge)) {
            /* Its last collective may only be a moment from finishing here too. */
            bool may_finish = collective && collective->number < peer->finished;
            if (!may_finish || engine->now >= engine->liveness.progress_at + SUSPECT_SILENCE)
                ws_fail(engine, &peer->failure);
        } else if (peer->phase == WS_CLOSING &&
                   (must_send || (must_grant && !peer->is_receiving) ||
                    (must_acknowledge && has_finished_closing(engine, peer)) ||
                    (collective && collective->number >= peer->finished))) {
            ws_ranks_add(&failure.absent, rank);
        }
        if (engine->failure.cause) return;
    }
    if (ws_ranks_count(&failure.absent)) ws_fail(engine, &failure);
}

/* Returns the ranks that are still in doubt. */
static ws_ranks watch_suspects(ws_engine *engine) {
    ws_ranks awaited = ws_awaited(engine);
    ws_failure failure = {.cause = WS_PEER_DIED, .witness = engine->config.rank};
    ws_ranks doubtful = {0};
    for (unsigned rank = 0; rank < engine->config.size; rank++) {
        const ws_peer *peer = &engine->liveness.peers[rank];
        if (!ws_ranks_has(&awaited, rank)) continue;
        if (peer->suspected_at != WS_NEVER || peer->phase == WS_STOPPED)
            ws_ranks_add(&doubtful, rank);
        ws_time since =
            ws_later(ws_later(peer->suspected_at, peer->heard_at), engine->liveness.progress_at);
        if (engine->now - SUSPECT_SILENCE >= since) ws_ranks_add(&failure.absent, rank);
    }
    if (ws_ranks_count(&failure.absent)) ws_fail(engine, &failure);
    return doubtful;
}

static ws_ranks partners(const ws_engine *engine, const ws_message *message) {
    if (!message || message->peer == WS_ALL_PEERS) return ws_awaited(engine);
    ws_ranks partner = {0};
    ws_ranks_add(&partner, message->peer);
    return partner;
}

static void time_out(ws_engine *engine, const ws_stall *stall) {
    const ws_collective *collective = stall->message ? NULL : engine->stream.first;
    ws_ranks awaited = partners(engine, stall->message), idle = {0}, left = {0};
    ws_failure failure = {.cause = WS_TIMED_OUT, .witness = engine->config.rank};
    for (unsigned rank = 0; rank < engine->config.size; rank++) {
        const ws_peer *peer = &engine->liveness.peers[rank];
        bool is_silent = peer->heard_at < engine->now - stall->timeout / 4;
        if (peer->phase == WS_CLOSING && is_silent) ws_ranks_add(&left, rank);
        if (rank == engine->config.rank || (peer->phase == WS_CLOSING && !peer->is_receiving))
            continue;
        if (is_silent) {
            ws_ranks_add(&failure.absent, rank);
            continue;
        }
        if (collective ? peer->posted <= collective->number : ws_ranks_has(&awaited, rank))
            ws_ranks_add(&failure.late, rank);
        if (!peer->is_waiting) ws_ranks_add(&idle, rank);
    }
    /* Where every late rank is itself waiting, the chain ends at a rank that is in no call. */
    if (!ws_ranks_count(&failure.absent) && ws_ranks_count(&failure.late) &&
        !ws_ranks_common(&failure.late, &idle))
        ws_ranks_join(&failure.late, &idle);
    /* A closing rank should have stayed to serve repair, so it may have died meanwhile. */
    if (collective && !ws_ranks_count(&failure.absent) && !ws_ranks_count(&failure.late))
        failure.absent = left;
    ws_fail(engine, &failure);
}

static void add_quiet_peers(const ws_engine *engine, ws_time since, ws_ranks *ranks) {
    for (unsigned rank = 0; rank < engine->config.size; rank++)
        if (rank != engine->config.rank && engine->liveness.peers[rank].heard_at <= since)
            ws_ranks_add(ranks, rank);
}

static ws_time watch_progress(ws_engine *engine) {
    ws_ranks probed = {0};
    if (engine->liveness.any_peer_left) {
        heed_departures(engine);
        probed = watch_suspects(engine);
    }
    ws_time progress_at = engine->liveness.progress_at;
    /* A rank behind a relay gets nothing until that has a whole chunk. */
    if (engine->plans) progress_at = ws_later(progress_at, engine->liveness.plan_moved_at);
    ws_stall stall = ws_first_stall(engine, progress_at);
    ws_time deadline = stall.timeout ? stall.since + stall.timeout : WS_NEVER;
    if (engine->now >= deadline) time_out(engine, &stall);
    if (engine->failure.cause) return WS_NEVER;

    ws_time halfway = deadline - stall.timeout / 2;
    ws_time interval = stall.timeout ? ws_later(stall.timeout / 128, WS_MILLISECOND) : WS_NEVER;
    if (ws_ranks_count(&probed))
        interval = ws_earlier(interval, SUSPECT_SILENCE / 32);
    else if (engine->now < halfway)
        return halfway;
    if (engine->now >= halfway) add_quiet_peers(engine, engine->now - stall.timeout / 16, &probed);
    return ws_earlier(probe_every(engine, &probed, interval), deadline);
}

static void begin_farewell(ws_engine *engine, ws_farewell *farewell) {
    *farewell = (ws_farewell){engine->now, engine->liveness.statuses};
    engine->liveness.probe_at = engine->now;
}

static ws_time repeat_farewell(ws_engine *engine, const ws_farewell *farewell,
                               const ws_ranks *ranks) {
    ws_time back_off = ws_earlier((engine->now - farewell->at) / 4, 100 * WS_MILLISECOND);
    return probe_every(engine, ranks, FAREWELL_INTERVAL + back_off);
}

void ws_engine_close_after_receives(ws_engine *engine, ws_time now) {
    engine->now = now;
    bool only_receives = !ws_is_in_collective(engine);
    for (const ws_message *message = NULL; (message = ws_next_own_message(engine, message));)
        only_receives &= message->ordinals != NULL;
    if (!only_receives) ws_engine_abort(engine, now);
    if (engine->liveness.closing.at == WS_NEVER) begin_farewell(engine, &engine->liveness.closing);
}

static void withdraw_receives(ws_engine *engine) {
    for (ws_message *message; (message = ws_next_own_message(engine, NULL));)
        if (message->ordinals && !message->started)
            ws_deferred_withdraw(engine, message, WS_WITHDRAWN);
        else
            break;
    if (ws_has_pending(engine)) ws_engine_abort(engine, engine->now);
}

void ws_engine_close(ws_engine *engine, ws_time now) {
    ws_engine_close_after_receives(engine, now);
    withdraw_receives(engine);
}

bool ws_engine_is_closed(const ws_engine *engine) { return engine->liveness.closed; }

static void finish_closing(ws_engine *engine) {
    engine->liveness.closed = true;
    engine->completions++;
}

static bool needs_news(const ws_peer *peer) {
    return peer->phase == WS_RUNNING || peer->is_receiving;
}

static bool may_need_us(const ws_engine *engine, const ws_peer *peer) {
    ws_time closing_at = engine->liveness.closing.at;
    if (!needs_news(peer)) return false;
    /* A status that was long under way says nothing of what the peer has sent us since. */
    bool is_fresh = peer->answered > engine->liveness.closing.statuses;
    if (is_fresh && peer->finished >= finished(engine) && !peer->awaits_our_ack) return false;
    if (peer->suspected_at != WS_NEVER)
        return engine->now < ws_later(peer->heard_at, peer->suspected_at) + SUSPECT_SILENCE;
    return engine->now < ws_later(peer->heard_at, closing_at) + CLOSING_SILENCE;
}

/* Serves repair until each peer has finished all that we took part in, and lets receives end. */
static ws_time linger(ws_engine *engine) {
    ws_liveness *liveness = &engine->liveness;
    ws_time deadline =
        ws_later(liveness->closing.at, liveness->progress_at) + engine->config.timeout;
    if (engine->now >= deadline) withdraw_receives(engine);
    if (engine->failure.cause) return engine->now;
    /* Earlier answers do not show that a sender has our acknowledgement of its message. */
    if (liveness->is_receiving && !ws_has_pending(engine))
        begin_farewell(engine, &liveness->closing);
    liveness->is_receiving = ws_has_pending(engine);

    ws_ranks needy = {0};
    for (unsigned rank = 0; rank < engine->config.size; rank++)
        if (rank != engine->config.rank && may_need_us(engine, &liveness->peers[rank]))
            ws_ranks_add(&needy, rank);
    if (ws_ranks_count(&needy) && engine->now < liveness->closing.at + engine->config.timeout)
        return repeat_farewell(engine, &liveness->closing, &needy);
    if (liveness->is_receiving) return deadline;
    /* Nobody answers the last word, so it is said twice. */
    send_status(engine, WS_STATUS, WS_ALL_PEERS);
    send_status(engine, WS_STATUS, WS_ALL_PEERS);
    finish_closing(engine);
    return WS_NEVER;
}

/* A peer that missed the news would wait for its own timeout, and then blame this rank. */
static ws_time announce_failure(ws_engine *engine) {
    ws_liveness *liveness = &engine->liveness;
    if (liveness->failing.at == WS_NEVER) {
        begin_farewell(engine, &liveness->failing);
        send_status(engine, WS_STATUS, WS_ALL_PEERS);
    }
    ws_ranks unaware = {0};
    for (unsigned rank = 0; rank < engine->config.size; rank++) {
        const ws_peer *peer = &liveness->peers[rank];
        if (rank != engine->config.rank && needs_news(peer) &&
            peer->answered <= liveness->failing.statuses && peer->suspected_at == WS_NEVER &&
            !ws_ranks_has(&engine->failure.absent, rank))
            ws_ranks_add(&unaware, rank);
    }
    if (ws_ranks_count(&unaware) && engine->now < liveness->failing.at + SUSPECT_SILENCE)
        return repeat_farewell(engine, &liveness->failing, &unaware);
    if (liveness->closing.at != WS_NEVER) finish_closing(engine);
    return WS_NEVER;
}

ws_time ws_liveness_advance(ws_engine *engine) {
    if (engine->liveness.closed) return WS_NEVER;
    /* While this process was stopped it heard nobody, which says nothing of the others. */
    if (engine->now - SUSPECT_SILENCE > engine->liveness.due_at)
        engine->liveness.progress_at = engine->now;
    ws_time next = ws_has_pending(engine) ? watch_progress(engine) : WS_NEVER;
    if (engine->failure.cause) return announce_failure(engine);
    return engine->liveness.closing.at == WS_NEVER ? next : ws_earlier(next, linger(engine));
}
