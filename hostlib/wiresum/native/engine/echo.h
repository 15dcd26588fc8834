/* Pairs of packets, one of full size and one of a header alone, that show whether a path's MTU is
 * large enough. No counter of the engine includes them. */
#pragma once

#include "engine/peers.h"

#define WS_MAX_STRIPES 16

enum {
    WS_TO_OWN_SWITCH, /* And back. */
    WS_TO_NEXT_RANK,  /* And back. */
    WS_FROM_TREE,     /* From rank 0 along the tree of stripe 0. The other stripes follow. */
    WS_ECHO_PATHS = WS_FROM_TREE + WS_MAX_STRIPES,
};

typedef struct {
    unsigned small, full; /* The packets that have come. */
    bool is_needless;     /* No other rank is at the far end, or it has left. */
    int error;            /* The transport's latest errno, or 0. */
} ws_echo_report;

/* Zero it, and fill in the first member. */
typedef struct {
    const ws_peers *peers;
    unsigned small[WS_ECHO_PATHS], full[WS_ECHO_PATHS];
    ws_time quiet_until[WS_ECHO_PATHS];
} ws_echoes;

void ws_echo_send(ws_echoes *echoes, unsigned path);
void ws_echo_receive(ws_echoes *echoes, const ws_packet *echo);
ws_echo_report ws_echo_read(const ws_echoes *echoes, unsigned path);
/* Fails the work if the transport keeps refusing packets for their size. */
void ws_echo_watch_mtu(ws_echoes *echoes);
