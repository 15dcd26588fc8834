/* Fails work that cannot end: it needs a peer that has left, or its deadline has passed. A stalled
 * rank first asks the others how far they are, so that the failure can list who is at fault.
 *
 * The lists are made here because they go to the peers at once, whatever Python is doing. */
#pragma once

#include "engine/peers.h"

/* For a rank with pending work. Returns when to call again. */
ws_time ws_watchdog_advance(ws_peers *peers);
