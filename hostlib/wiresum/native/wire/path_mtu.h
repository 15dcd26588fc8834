/* Finds a path's MTU by pings, as RFC 8899 does, since many networks drop the ICMP that would tell.
 *
 * It climbs through the common sizes, and starts again from the least if the one in use stops
 * passing. Data prompts each ping, so an idle path costs nothing and needs no timer. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* Every IPv6 path carries this much, and a tunnel needs no more. */
#define WS_LEAST_MTU 1280
#define WS_MOST_MTU 9000

typedef struct {
    unsigned mtu;
    unsigned trying, tries; /* The size of the pings that are unanswered, or 0, and their number. */
    ws_time tried_at, confirmed_at;
    ws_time climbs_at; /* When a larger size is next worth a try. */
} ws_path_mtu;

static inline ws_path_mtu ws_path_mtu_new(void) { return (ws_path_mtu){.mtu = WS_LEAST_MTU}; }

/* Call it for each packet with a payload. Returns the size of a ping to send, or 0. `is_resent`
 * says that an earlier copy was lost. */
unsigned ws_path_mtu_sending(ws_path_mtu *path, bool is_resent, ws_time now);
void ws_path_mtu_answered(ws_path_mtu *path, unsigned mtu, ws_time now);
