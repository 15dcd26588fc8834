/* Messages that cannot be posted yet: those of a collective on which the ranks have still to agree,
 * and receives whose sender is still open. */
#include "state.h"

static void append(ws_queue *queue, ws_message *message) {
    *(queue->first ? &queue->last->next : &queue->first) = message;
    queue->last = message;
}

static ws_message *take(ws_queue *queue, ws_message *previous) {
    ws_message **link = previous ? &previous->next : &queue->first, *message = *link;
    *link = message->next;
    if (queue->last == message) queue->last = previous;
    message->next = NULL;
    return message;
}

static void post(ws_engine *engine, ws_message *message) {
    (message->is_receive ? ws_inflow_post : ws_outflow_post)(engine, message);
}

void ws_deferred_post(ws_engine *engine, ws_message *message) {
    if (message->after)
        append(&engine->gated, message);
    else if (message->ordinals)
        append(&engine->unmatched, message);
    else
        post(engine, message);
}

ws_outcome ws_deferred_verdict(const ws_collective *collective) {
    if (collective->outcome != WS_DONE || !collective->must_cancel) return collective->outcome;
    const uint8_t *result = collective->output;
    for (size_t i = 0; i < collective->kept * ws_type_bytes(collective->type); i++)
        if (result[i]) return WS_MISMATCH;
    return WS_DONE;
}

/* Collectives end in order, so only the first message need be looked at. */
static void open_gates(ws_engine *engine) {
    for (ws_outcome verdict; engine->gated.first;) {
        if ((verdict = ws_deferred_verdict(engine->gated.first->after)) == WS_PENDING) return;
        ws_message *message = take(&engine->gated, NULL);
        if (verdict == WS_DONE && !message->after->planned)
            post(engine, message);
        else
            ws_settle(engine, &message->outcome, verdict);
    }
}

static ws_key next_key(const ws_message *receive, unsigned peer) {
    return (ws_key){{receive->key.words[0], receive->ordinals[peer]}};
}

static bool is_first_with_its_tag(const ws_engine *engine, const ws_message *receive) {
    const ws_message *earlier = engine->unmatched.first;
    while (earlier->ordinals != receive->ordinals) earlier = earlier->next;
    return earlier == receive;
}

/* WS_ALL_PEERS while it is too soon to say. Of several senders, the least served goes first. */
static unsigned sender_for(const ws_engine *engine, const ws_message *receive) {
    bool takes_any = receive->peer == WS_ALL_PEERS;
    if (!takes_any && is_first_with_its_tag(engine, receive)) return receive->peer;
    unsigned sender = WS_ALL_PEERS;
    for (unsigned peer = 0; peer < engine->config.size; peer++)
        if ((takes_any || peer == receive->peer) &&
            ws_inflow_has_early(engine, peer, next_key(receive, peer)) &&
            (sender == WS_ALL_PEERS || receive->ordinals[peer] < receive->ordinals[sender]))
            sender = peer;
    return sender;
}

static void match_receives(ws_engine *engine) {
    ws_message *previous = NULL;
    for (ws_message *receive; (receive = previous ? previous->next : engine->unmatched.first);) {
        unsigned sender = sender_for(engine, receive);
        if (sender == WS_ALL_PEERS) {
            previous = receive;
            continue;
        }
        take(&engine->unmatched, previous);
        receive->peer = sender;
        receive->key = next_key(receive, sender);
        receive->ordinals[sender]++;
        engine->liveness.progress_at = engine->now;
        post(engine, receive);
    }
}

void ws_deferred_advance(ws_engine *engine) {
    open_gates(engine);
    match_receives(engine);
}

/* A receive from any sender misses no particular one, until none is left. */
static ws_ranks possible_senders(const ws_engine *engine) {
    ws_ranks running = engine->others;
    for (unsigned peer = 0; peer < engine->config.size; peer++)
        if (engine->liveness.peers[peer].phase == WS_CLOSING) ws_ranks_remove(&running, peer);
    return ws_ranks_count(&running) ? running : engine->others;
}

ws_ranks ws_deferred_awaited(const ws_engine *engine) {
    ws_ranks senders = {0};
    for (const ws_message *receive = engine->unmatched.first; receive; receive = receive->next) {
        if (receive->peer == WS_ALL_PEERS) {
            ws_ranks possible = possible_senders(engine);
            ws_ranks_join(&senders, &possible);
        } else {
            ws_ranks_add(&senders, receive->peer);
        }
    }
    return senders;
}

void ws_deferred_clear(ws_engine *engine) {
    ws_queue *queues[] = {&engine->gated, &engine->unmatched};
    for (int i = 0; i < 2; i++)
        while (queues[i]->first) ws_settle(engine, &take(queues[i], NULL)->outcome, WS_FAILED);
}
