#include "message/messages.h"

bool ws_messages_init(ws_messages *messages, ws_endpoint *endpoint,
                      ws_congestion_manager *manager) {
    unsigned size = endpoint->config.size;
    *messages = (ws_messages){.out = {.endpoint = endpoint,
                                      .manager = manager,
                                      .pending = &messages->pending,
                                      .flows = calloc(size + 1, sizeof(ws_outflow *))},
                              .in = {.endpoint = endpoint,
                                     .out = &messages->out,
                                     .inboxes = calloc(size, sizeof(ws_inbox *))},
                              .matcher = {.in = &messages->in, .senders = endpoint->others}};
    return messages->out.flows && messages->in.inboxes;
}

void ws_messages_free(ws_messages *messages) {
    free(messages->out.flows);
    free(messages->in.inboxes);
}

void ws_messages_start(ws_messages *messages, ws_message *message) {
    message->started_at = messages->in.endpoint->now;
    if (!message->is_receive && message->peer == WS_ALL_PEERS) {
        ws_ranks senders = ws_inflow_awaited(&messages->in);
        message->is_broadcast =
            ws_ranks_count(&senders) < ws_ranks_count(&messages->in.endpoint->others);
    }
    if (message->ordinals)
        ws_matcher_post(&messages->matcher, message);
    else if (message->is_receive)
        ws_inflow_post(&messages->in, message);
    else
        ws_outflow_post(&messages->out, message);
}

void ws_messages_post(ws_messages *messages, ws_message *message) {
    ws_list_move(message->after ? &messages->pending.gated : &messages->pending.idle, message);
    if (!message->after) ws_messages_start(messages, message);
}

/* Collectives end in order, so only the first message need be looked at. */
void ws_messages_open_gate(ws_messages *messages) {
    for (ws_message *message; (message = messages->pending.gated.first);) {
        ws_outcome outcome = ws_outcome_for_followers(message->after);
        if (outcome == WS_PENDING) return;
        ws_list_move(&messages->pending.of_collectives, message);
        if (outcome == WS_DONE && !message->after->planned)
            ws_messages_start(messages, message);
        else
            ws_message_complete(messages->in.endpoint, message, outcome);
    }
}

void ws_messages_take_segment(ws_messages *messages, const ws_packet *segment) {
    const ws_header *header = &segment->header;
    if (ws_inflow_take_segment(&messages->in, segment))
        ws_matcher_arrived(&messages->matcher, header->source, header->message.key.words[0]);
}

/* A rank closes only once all that it sent has been acknowledged, so nothing more will come. */
void ws_messages_set_closing(ws_messages *messages, unsigned peer, bool is_closing) {
    ws_matcher *matcher = &messages->matcher;
    bool begins = is_closing && ws_ranks_has(&matcher->senders, peer);
    (is_closing ? ws_ranks_remove : ws_ranks_add)(&matcher->senders, peer);
    ws_message *next = begins ? ws_next_standalone(&messages->pending, NULL) : NULL;
    for (ws_message *message; (message = next);) {
        next = ws_next_standalone(&messages->pending, message);
        if (ws_matcher_has_no_sender(matcher, message))
            ws_matcher_withdraw(matcher, message, WS_NO_SENDER);
    }
}

/* Each of the matcher's queues begins with a receive from any sender. */
ws_ranks ws_messages_senders(const ws_messages *messages) {
    ws_ranks senders = ws_inflow_awaited(&messages->in);
    if (messages->matcher.unmatched.count) ws_ranks_join(&senders, &messages->matcher.senders);
    return senders;
}

void ws_messages_fail(ws_messages *messages) {
    while (messages->pending.gated.first)
        ws_message_complete(messages->in.endpoint, messages->pending.gated.first, WS_FAILED);
    ws_matcher_fail(&messages->matcher);
    ws_outflow_fail(&messages->out);
    ws_inflow_fail(&messages->in);
}
