/* Fits the number of chunks in flight to the slots that the job can get. A chunk that was sent
 * through the switches but completed on a host has missed a slot. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "clock.h"

typedef struct {
    unsigned limit, most, calm_rounds;
    unsigned patience; /* The calm rounds after which the limit grows. */
    ws_time base_trip; /* The lowest mean of any group of results. */
    struct {
        unsigned results;
        ws_time trips;
    } group;
    struct {
        uint64_t first; /* Earlier chunks were sent under an earlier limit. */
        unsigned results, missed, most_in_flight;
        ws_time trips;
    } round;
} ws_fit;

typedef struct {
    uint64_t sequence, next_sequence;
    unsigned in_flight;
    ws_time trip;
    bool missed;
} ws_fit_sample;

void ws_fit_init(ws_fit *fit, unsigned most);
void ws_fit_take(ws_fit *fit, ws_fit_sample sample);
