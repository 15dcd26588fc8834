/* Lists the caller's pending messages by what gives them a deadline. One that belongs to a
 * collective has that collective's. Any other has one only while somebody waits for it. */
#pragma once

#include "message/message.h"
#include "wire/endpoint.h"

/* Linked through `earlier` and `later`. */
typedef struct ws_list {
    ws_message *first, *last;
} ws_list;

typedef struct {
    ws_list gated; /* Their collectives have not ended yet. */
    ws_list of_collectives, awaited, idle;
} ws_pending;

/* Appends a message, which leaves the list that it was in. */
void ws_list_move(ws_list *list, ws_message *message);
void ws_message_complete(ws_endpoint *endpoint, ws_message *message, ws_outcome outcome);
void ws_pending_await(ws_pending *pending, ws_message *message, bool begins, ws_time now);
/* Walks the messages that belong to no collective. After NULL comes the first. */
ws_message *ws_next_standalone(const ws_pending *pending, const ws_message *previous);
