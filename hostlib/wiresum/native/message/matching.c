#include "message/matching.h"

/* The unmatched receives with one tag form a queue, and the index holds the first of each. */
static ws_message *first_with_tag(const ws_matcher *matcher, uint64_t tag) {
    return ws_index_find(&matcher->unmatched, (ws_key){{tag}});
}

static void take_unmatched(ws_matcher *matcher, ws_message *first, ws_message *previous) {
    ws_message *receive = previous ? previous->next : first;
    if (previous) {
        previous->next = receive->next;
        if (first->last_with_tag == receive) first->last_with_tag = previous;
    } else {
        ws_index_remove(&matcher->unmatched, first);
        if (first->next) {
            first->next->last_with_tag = first->last_with_tag;
            ws_index_add(&matcher->unmatched, first->next);
        }
    }
    receive->next = NULL;
}

static ws_key next_key(const ws_message *receive, unsigned peer) {
    return (ws_key){{receive->key.words[0], receive->ordinals[peer]}};
}

static bool can_take(const ws_matcher *matcher, const ws_message *receive, unsigned peer) {
    return (receive->peer == WS_ALL_PEERS || receive->peer == peer) &&
           ws_inflow_has_early(matcher->in, peer, next_key(receive, peer));
}

static void match(ws_matcher *matcher, ws_message *receive, unsigned sender) {
    receive->peer = sender;
    receive->key = next_key(receive, sender);
    receive->ordinals[sender]++;
    if (ws_matcher_has_no_sender(matcher, receive) &&
        !ws_inflow_has_early(matcher->in, sender, receive->key))
        ws_message_complete(matcher->in->endpoint, receive, WS_NO_SENDER);
    else
        ws_inflow_post(matcher->in, receive);
}

/* Of several senders, the least served goes first. WS_ALL_PEERS if nothing has come. */
static unsigned early_sender(const ws_matcher *matcher, const ws_message *receive) {
    unsigned sender = WS_ALL_PEERS;
    for (unsigned peer = 0; peer < matcher->in->endpoint->config.size; peer++)
        if (can_take(matcher, receive, peer) &&
            (sender == WS_ALL_PEERS || receive->ordinals[peer] < receive->ordinals[sender]))
            sender = peer;
    return sender;
}

/* The queued receives have taken every early message that they can, so a new one that takes an
 * early message overtakes none of them. */
void ws_matcher_post(ws_matcher *matcher, ws_message *receive) {
    receive->key.words[1] = 0;
    ws_message *first = first_with_tag(matcher, receive->key.words[0]);
    bool knows_sender = !first && receive->peer != WS_ALL_PEERS;
    unsigned sender = knows_sender ? receive->peer : early_sender(matcher, receive);
    if (sender != WS_ALL_PEERS) {
        match(matcher, receive, sender);
    } else if (ws_matcher_has_no_sender(matcher, receive)) {
        ws_message_complete(matcher->in->endpoint, receive, WS_NO_SENDER);
    } else if (first) {
        first->last_with_tag->next = receive;
        first->last_with_tag = receive;
    } else {
        receive->last_with_tag = receive;
        ws_index_add(&matcher->unmatched, receive);
    }
}

/* A receive from one sender waits only for those before it that take from any. */
static void release_followers(ws_matcher *matcher, uint64_t tag) {
    for (ws_message *first;
         (first = first_with_tag(matcher, tag)) && first->peer != WS_ALL_PEERS;) {
        take_unmatched(matcher, first, NULL);
        match(matcher, first, first->peer);
    }
}

void ws_matcher_arrived(ws_matcher *matcher, unsigned sender, uint64_t tag) {
    ws_message *first = first_with_tag(matcher, tag);
    if (!first || !can_take(matcher, first, sender)) return;
    matcher->in->endpoint->progress_at = matcher->in->endpoint->now;
    /* A released receive may be matched to a message that has not come yet. Its sender's next one
     * may have come, and is then free for the new head of the queue. */
    do {
        take_unmatched(matcher, first, NULL);
        match(matcher, first, sender);
        release_followers(matcher, tag);
        first = first_with_tag(matcher, tag);
    } while (first && (sender = early_sender(matcher, first)) != WS_ALL_PEERS);
}

void ws_matcher_withdraw(ws_matcher *matcher, ws_message *receive, ws_outcome outcome) {
    ws_message *first = first_with_tag(matcher, receive->key.words[0]), *previous = NULL;
    ws_message *queued = first;
    for (; queued && queued != receive; queued = queued->next) previous = queued;
    if (queued)
        take_unmatched(matcher, first, previous);
    else
        ws_inflow_withdraw(matcher->in, receive);
    ws_message_complete(matcher->in->endpoint, receive, outcome);
}

bool ws_matcher_has_no_sender(const ws_matcher *matcher, const ws_message *receive) {
    if (!receive->ordinals || receive->started) return false;
    return receive->peer == WS_ALL_PEERS ? !ws_ranks_count(&matcher->senders)
                                         : !ws_ranks_has(&matcher->senders, receive->peer);
}

void ws_matcher_fail(ws_matcher *matcher) {
    WS_EACH_INDEXED (&matcher->unmatched, first) {
        ws_index_remove(&matcher->unmatched, first);
        for (ws_message *receive = first; receive; receive = receive->next)
            ws_message_complete(matcher->in->endpoint, receive, WS_FAILED);
    }
}
