/* The sending end of messages: one flow to each peer, and one to all of them. The start of a
 * message is eager, and goes at once. The rest waits for a grant, which a receiver sends when it
 * has a place for the message. */
#pragma once

#include "congestion/congestion.h"
#include "message/pending.h"

typedef struct ws_outflow ws_outflow;

/* Zero it, and fill in the first four members. */
typedef struct {
    ws_endpoint *endpoint;
    ws_congestion_manager *manager;
    const ws_pending *pending;
    ws_outflow **flows; /* By rank, and then the one to all. Each is made on first use. */
    bool has_flows;
} ws_outflows;

uint64_t ws_eager_bytes(const ws_endpoint *endpoint);
void ws_outflow_post(ws_outflows *out, ws_message *message);
void ws_outflow_send_grant(ws_outflows *out, unsigned peer, ws_key key);
void ws_outflow_take_grant(ws_outflows *out, unsigned peer, ws_key key);
void ws_outflow_take_ack(ws_outflows *out, const ws_header *ack);
/* Returns when to call again. */
ws_time ws_outflow_advance(ws_outflows *out);
/* Adds the ranks that owe an acknowledgement, and those that owe a grant. */
void ws_outflow_awaited(const ws_outflows *out, ws_ranks *unacknowledged, ws_ranks *ungranted);
/* Whether some message waits only for acknowledgements to go on. */
bool ws_outflow_has_more(const ws_outflows *out);
void ws_outflow_fail(ws_outflows *out);
