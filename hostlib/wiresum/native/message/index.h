/* A hash table of messages by key. It links them through `same_bucket`, and zeroed it is empty. */
#pragma once

#include "message/message.h"

typedef struct {
    ws_message **buckets; /* NULL while `only_bucket` serves. */
    ws_message *only_bucket;
    size_t mask, count;
} ws_index;

ws_message *ws_index_find(const ws_index *index, ws_key key);
/* Never fails: without memory to grow, the table only gets slower. */
void ws_index_add(ws_index *index, ws_message *message);
void ws_index_remove(ws_index *index, ws_message *message);
/* The message after `previous`, or after NULL the first. `previous` must still be in the table. */
ws_message *ws_index_next(const ws_index *index, const ws_message *previous);

/* Visits each message. The body may remove the one that it is given, and no other. */
#define WS_EACH_INDEXED(index, message)                                                            \
    for (ws_message *message = ws_index_next(index, NULL), *following_;                            \
         message && (following_ = ws_index_next(index, message), true); message = following_)
