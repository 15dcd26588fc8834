/* All of one rank's messages. This is where they are posted, and where their packets come in. */
#pragma once

#include "message/matching.h"

typedef struct {
    ws_pending pending;
    ws_outflows out;
    ws_inflows in;
    ws_matcher matcher;
} ws_messages;

/* Even if this fails, end with ws_messages_fail and ws_messages_free. */
bool ws_messages_init(ws_messages *messages, ws_endpoint *endpoint, ws_congestion_manager *manager);
void ws_messages_free(ws_messages *messages);
void ws_messages_post(ws_messages *messages, ws_message *message);
/* Starts a message at once, and puts it in no pending list. A plan tracks its own. */
void ws_messages_start(ws_messages *messages, ws_message *message);
/* Starts the messages whose collectives have ended well, and ends those whose have not. */
void ws_messages_open_gate(ws_messages *messages);
void ws_messages_take_segment(ws_messages *messages, const ws_packet *segment);
/* Says whether a peer is closing. If it has just begun to, receives that needed it end. */
void ws_messages_set_closing(ws_messages *messages, unsigned peer, bool is_closing);
/* The ranks from which a receive needs, or could take, a message. */
ws_ranks ws_messages_senders(const ws_messages *messages);
void ws_messages_fail(ws_messages *messages);
