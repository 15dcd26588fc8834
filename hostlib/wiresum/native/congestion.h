/* Decides how many packets a flow may have in flight. */
#pragma once

#include <stdbool.h>

#include "clock.h"

typedef struct {
    double window, least, most;
    double marked_share; /* DCTCP's alpha. */
    ws_time base_trip;   /* The round trip with empty queues. */
    bool starting;
    unsigned slow_samples, calm_rounds;
    struct {
        unsigned length, delivered, marked, lost;
        ws_time shortest_trip;
        bool filled;
    } round;
} ws_congestion;

void ws_congestion_init(ws_congestion *control, unsigned least, unsigned initial, unsigned most);
/* Whether one more packet may be sent. */
bool ws_congestion_allows(ws_congestion *control, unsigned in_flight);
/* `trip` is 0 where the packet's round trip is unknown. */
void ws_congestion_delivered(ws_congestion *control, ws_time trip, bool marked);
void ws_congestion_lost(ws_congestion *control);
void ws_congestion_path_changed(ws_congestion *control);
