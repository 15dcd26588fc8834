#include "message/pending.h"

static void leave_list(ws_message *message) {
    ws_list *list = message->list;
    if (!list) return;
    *(message->earlier ? &message->earlier->later : &list->first) = message->later;
    *(message->later ? &message->later->earlier : &list->last) = message->earlier;
    message->list = NULL;
}

void ws_list_move(ws_list *list, ws_message *message) {
    leave_list(message);
    message->list = list;
    message->earlier = list->last;
    message->later = NULL;
    *(list->last ? &list->last->later : &list->first) = message;
    list->last = message;
}

void ws_message_complete(ws_endpoint *endpoint, ws_message *message, ws_outcome outcome) {
    leave_list(message);
    ws_complete(endpoint, &message->outcome, outcome);
}

void ws_pending_await(ws_pending *pending, ws_message *message, bool begins, ws_time now) {
    if (message->after || message->outcome != WS_PENDING) return;
    if (begins && !message->waiters++) {
        message->deadline.since = now;
        ws_list_move(&pending->awaited, message);
    } else if (!begins && message->waiters && !--message->waiters) {
        ws_list_move(&pending->idle, message);
    }
}

ws_message *ws_next_standalone(const ws_pending *pending, const ws_message *previous) {
    ws_message *next = previous ? previous->later : pending->awaited.first;
    return next || (previous && previous->list == &pending->idle) ? next : pending->idle.first;
}
