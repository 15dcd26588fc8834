/* Limits the chunks in flight to the slots that the job can get. A chunk that was sent through the
 * switches but completed on a host has missed a slot. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

typedef struct {
    unsigned limit, most, calm_rounds;
    unsigned holdoff; /* The rounds without a miss after which the limit grows. */
    ws_time base_rtt; /* The lowest mean of any group of results. */
    struct {
        unsigned results;
        ws_time total_rtt;
    } group;
    struct {
        uint64_t first; /* Earlier chunks were sent under an earlier limit. */
        unsigned results, missed, most_in_flight;
        ws_time total_rtt;
    } round;
} ws_slot_limit;

typedef struct {
    uint64_t sequence, next_sequence;
    unsigned in_flight;
    ws_time rtt;
    bool missed;
} ws_slot_sample;

void ws_slot_limit_init(ws_slot_limit *slots, unsigned most);
void ws_slot_limit_update(ws_slot_limit *slots, ws_slot_sample sample);
