/* Learns from a rank's traffic where its training steps begin, and how many packets each has. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

#define WS_BURSTS 512 /* Four steps must fit, so a step may pause 127 times. */

typedef struct {
    ws_time pause; /* The idle time before it. */
    ws_time start;
    uint64_t first_packet;
} ws_burst;

typedef struct {
    ws_burst bursts[WS_BURSTS];
    uint64_t burst_count, sent, delivered;
    ws_time delivered_at;
    ws_time idle;          /* All the time so far with nothing in flight. */
    bool is_marked;        /* The program has said that the next packet begins a step. */
    uint64_t step_packets; /* 0 while the traffic shows no steps. */
    uint64_t step_start;   /* The current step's first packet. */
} ws_step_detector;

void ws_step_detector_sent(ws_step_detector *detector, ws_time now);
void ws_step_detector_delivered(ws_step_detector *detector, ws_time now);
/* The share of the current step that has been delivered. `step_packets` must not be 0. */
double ws_step_progress(const ws_step_detector *detector);
