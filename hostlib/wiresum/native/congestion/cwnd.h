/* A flow's congestion window, in packets, with what every algorithm knows of the flow. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "base/clock.h"

#define WS_SMALLEST_WINDOW 2

typedef struct {
    double size, most;  /* An algorithm moves the size, from WS_SMALLEST_WINDOW up to `most`. */
    double loss_floor;  /* Under DCTCP, only marks take the size below this. */
    double delay_floor; /* Queueing delay alone takes it no lower than this. */
    unsigned in_flight;
    bool in_slow_start;         /* A loss ends it, and an algorithm may do so sooner. */
    bool was_full;              /* It held a packet back, so it may grow. Algorithms clear it. */
    ws_time base_rtt, last_rtt; /* The base is the round-trip time with empty queues. */
    ws_time ambient_rtt;        /* As ambient.h measures it, or 0. */
    bool is_ambient_stale;      /* The delay is more than the window explains. */
    bool is_ambient_new;        /* The algorithm clears it. */
    ws_time cut_at;   /* If an algorithm sets it, chunks that were sent earlier no longer count as
                         lost. */
    ws_time lateness; /* The longest that any rank's packets usually wait for its processor. */
} ws_cwnd;
