/* A flow's congestion window, in packets, with what every algorithm knows of the flow. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "base/clock.h"

#define WS_SMALLEST_WINDOW 2

typedef struct {
    double size, most;
    double loss_floor;  /* Under DCTCP, only marks take the size below this. */
    double delay_floor; /* Queueing delay alone takes it no lower than this. */
    unsigned in_flight;
    bool in_slow_start;
    bool was_full;              /* It has held a packet back, so it may grow. */
    ws_time base_rtt, last_rtt; /* The base is the round-trip time with empty queues. */
} ws_cwnd;
