/* Pairs of packets, one of full size and one of a header alone, that show whether a path's MTU is
 * large enough. No counter of the engine includes them. */
#pragma once

#include "engine.h"

#define WS_MAX_STRIPES 16

enum {
    WS_TO_OWN_SWITCH, /* And back. */
    WS_TO_NEXT_RANK,  /* And back. */
    WS_FROM_TREE,     /* From rank 0 along the tree of stripe 0. The other stripes follow. */
    WS_ECHO_PATHS = WS_FROM_TREE + WS_MAX_STRIPES,
};

typedef struct {
    unsigned small, full; /* The packets that have come. */
    bool is_moot;         /* No other rank is at the far end, or it has left. */
    int socket_error;     /* The kernel's latest complaint, or 0. */
} ws_echoes;

void ws_engine_send_echoes(ws_engine *engine, unsigned path, ws_time now);
ws_echoes ws_engine_echoes(const ws_engine *engine, unsigned path);
/* Fails the engine, and tells the peers why. */
void ws_engine_fail_for_mtu(ws_engine *engine, ws_time now);
