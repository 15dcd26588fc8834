/* How a rank leaves. One that closes stays to serve repair while its peers may need it. One that
 * closes or fails tells them so, which spares them their timeouts. */
#pragma once

#include "engine/peers.h"

/* When this rank began to tell its peers, and how many statuses it had sent before. */
typedef struct {
    ws_time at;
    uint64_t statuses;
} ws_notice;

/* Zero it, and fill in the first member. */
typedef struct {
    ws_peers *peers;
    ws_notice of_close, of_failure;
    bool has_announced_failure;
    bool is_receiving; /* Tagged receives were still pending when it last advanced. */
    bool is_closed;
} ws_closing;

/* As ws_engine_close. */
void ws_closing_begin(ws_closing *closing, bool after_receives);
/* Returns when to call again. */
ws_time ws_closing_advance(ws_closing *closing);
