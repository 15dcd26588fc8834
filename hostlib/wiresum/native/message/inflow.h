/* The receiving end of messages. Each segment says where it belongs, so it is copied straight into
 * place in whatever order it comes. A message that comes before its receive is posted is early. */
#pragma once

#include "message/outflow.h"

typedef struct ws_inbox ws_inbox;

/* Zero it, and fill in the first three members. */
typedef struct {
    ws_endpoint *endpoint;
    ws_outflows *out;   /* Carries the grants. */
    ws_inbox **inboxes; /* By rank. Each is made on first use. */
    size_t early_bytes;
    bool has_inboxes;
} ws_inflows;

void ws_inflow_post(ws_inflows *in, ws_message *message);
/* Forgets a receive that has not begun, and leaves its outcome to the caller. */
void ws_inflow_withdraw(ws_inflows *in, ws_message *message);
/* Returns whether the segment was stored in an early message. */
bool ws_inflow_take_segment(ws_inflows *in, const ws_packet *segment);
bool ws_inflow_has_early(const ws_inflows *in, unsigned peer, ws_key key);
/* Sends the acknowledgements that are due. Returns when to call again. */
ws_time ws_inflow_advance(ws_inflows *in);
/* The ranks from which a message is expected. */
ws_ranks ws_inflow_awaited(const ws_inflows *in);
void ws_inflow_fail(ws_inflows *in);
