/* Messages that cannot be posted yet: those of a collective on which the ranks have still to agree,
 * and receives whose sender is still open. */
#include "state.h"

static void post(ws_engine *engine, ws_message *message) {
    (message->is_receive ? ws_inflow_post : ws_outflow_post)(engine, message);
}

ws_outcome ws_deferred_verdict(const ws_collective *collective) {
    if (collective->outcome != WS_DONE || !collective->must_cancel) return collective->outcome;
    const uint8_t *result = collective->output;
    for (size_t i = 0; i < collective->kept * ws_type_bytes(collective->type); i++)
        if (result[i]) return WS_MISMATCH;
    return WS_DONE;
}

static ws_message *take_gated(ws_engine *engine) {
    ws_message *message = engine->gated.first;
    engine->gated.first = message->next;
    message->next = NULL;
    return message;
}

/* Collectives end in order, so only the first message need be looked at. */
void ws_deferred_advance(ws_engine *engine) {
    for (ws_outcome verdict; engine->gated.first;) {
        if ((verdict = ws_deferred_verdict(engine->gated.first->after)) == WS_PENDING) return;
        ws_message *message = take_gated(engine);
        if (verdict == WS_DONE && !message->after->planned) {
            ws_deadlines_track(engine, message);
            post(engine, message);
        } else {
            ws_settle_message(engine, message, verdict);
        }
    }
}

/* The unmatched receives with one tag form a queue, and the index holds the first of each. */
static ws_message *first_with_tag(const ws_engine *engine, uint64_t tag) {
    return ws_index_find(&engine->unmatched, (ws_key){{tag}});
}

static void take_unmatched(ws_engine *engine, ws_message *first, ws_message *previous) {
    ws_message *receive = previous ? previous->next : first;
    if (previous) {
        previous->next = receive->next;
        if (first->last_with_tag == receive) first->last_with_tag = previous;
    } else {
        ws_index_remove(&engine->unmatched, first);
        if (first->next) {
            first->next->last_with_tag = first->last_with_tag;
            ws_index_add(&engine->unmatched, first->next);
        }
    }
    receive->next = NULL;
}

static ws_key next_key(const ws_message *receive, unsigned peer) {
    return (ws_key){{receive->key.words[0], receive->ordinals[peer]}};
}

static bool can_take(const ws_engine *engine, const ws_message *receive, unsigned peer) {
    return (receive->peer == WS_ALL_PEERS || receive->peer == peer) &&
           ws_inflow_has_early(engine, peer, next_key(receive, peer));
}

static void match(ws_engine *engine, ws_message *receive, unsigned sender) {
    receive->peer = sender;
    receive->key = next_key(receive, sender);
    receive->ordinals[sender]++;
    post(engine, receive);
}

/* Of several senders, the least served goes first. WS_ALL_PEERS if nothing has come. */
static unsigned early_sender(const ws_engine *engine, const ws_message *receive) {
    unsigned sender = WS_ALL_PEERS;
    for (unsigned peer = 0; peer < engine->config.size; peer++)
        if (can_take(engine, receive, peer) &&
            (sender == WS_ALL_PEERS || receive->ordinals[peer] < receive->ordinals[sender]))
            sender = peer;
    return sender;
}

/* No receive in a queue can take a message that has come, so a new one overtakes nobody. */
static void post_tagged(ws_engine *engine, ws_message *receive) {
    receive->key.words[1] = 0;
    ws_message *first = first_with_tag(engine, receive->key.words[0]);
    bool is_settled = !first && receive->peer != WS_ALL_PEERS;
    unsigned sender = is_settled ? receive->peer : early_sender(engine, receive);
    if (sender != WS_ALL_PEERS) {
        match(engine, receive, sender);
    } else if (ws_senders_have_closed(engine, receive)) {
        ws_settle_message(engine, receive, WS_NO_SENDER);
    } else if (first) {
        first->last_with_tag->next = receive;
        first->last_with_tag = receive;
    } else {
        receive->last_with_tag = receive;
        ws_index_add(&engine->unmatched, receive);
    }
}

void ws_deferred_post(ws_engine *engine, ws_message *message) {
    if (message->after) {
        *(engine->gated.first ? &engine->gated.last->next : &engine->gated.first) = message;
        engine->gated.last = message;
        return;
    }
    ws_deadlines_track(engine, message);
    (message->ordinals ? post_tagged : post)(engine, message);
}

/* A receive from one sender waits only for those before it that take from any. */
static void release_followers(ws_engine *engine, uint64_t tag) {
    for (ws_message *first; (first = first_with_tag(engine, tag)) && first->peer != WS_ALL_PEERS;) {
        take_unmatched(engine, first, NULL);
        match(engine, first, first->peer);
    }
}

void ws_deferred_arrived(ws_engine *engine, unsigned sender, uint64_t tag) {
    ws_message *first = first_with_tag(engine, tag);
    if (!first || !can_take(engine, first, sender)) return;
    engine->liveness.progress_at = engine->now;
    /* A follower may claim a message that is still missing, and so uncover its sender's next. */
    do {
        take_unmatched(engine, first, NULL);
        match(engine, first, sender);
        release_followers(engine, tag);
        first = first_with_tag(engine, tag);
    } while (first && (sender = early_sender(engine, first)) != WS_ALL_PEERS);
}

void ws_deferred_withdraw(ws_engine *engine, ws_message *receive, ws_outcome outcome) {
    ws_message *first = first_with_tag(engine, receive->key.words[0]), *previous = NULL;
    ws_message *queued = first;
    for (; queued && queued != receive; queued = queued->next) previous = queued;
    if (queued)
        take_unmatched(engine, first, previous);
    else
        ws_inflow_withdraw(engine, receive);
    ws_settle_message(engine, receive, outcome);
}

/* A receive from any sender misses no particular one. */
static ws_ranks possible_senders(const ws_engine *engine) {
    ws_ranks running = engine->others;
    for (unsigned peer = 0; peer < engine->config.size; peer++)
        if (engine->liveness.peers[peer].phase == WS_CLOSING) ws_ranks_remove(&running, peer);
    return running;
}

bool ws_senders_have_closed(const ws_engine *engine, const ws_message *receive) {
    if (!engine->liveness.any_peer_left || !receive->ordinals || receive->started) return false;
    ws_ranks running = possible_senders(engine);
    return receive->peer == WS_ALL_PEERS ? !ws_ranks_count(&running)
                                         : !ws_ranks_has(&running, receive->peer);
}

/* Each queue begins with a receive from any sender. */
ws_ranks ws_deferred_awaited(const ws_engine *engine) {
    return engine->unmatched.count ? possible_senders(engine) : (ws_ranks){0};
}

void ws_deferred_clear(ws_engine *engine) {
    while (engine->gated.first) ws_settle_message(engine, take_gated(engine), WS_FAILED);
    WS_EACH_INDEXED (&engine->unmatched, first) {
        ws_index_remove(&engine->unmatched, first);
        for (ws_message *receive = first; receive; receive = receive->next)
            ws_settle_message(engine, receive, WS_FAILED);
    }
}
