/* Learns from a rank's traffic where its training steps begin, and how many packets each has. */
#pragma once

#include <stdbool.h>

#include "clock.h"

#define WS_BURSTS 512 /* Four steps must fit, so a step may pause 127 times. */

typedef struct {
    ws_time pause; /* The silence before it. */
    ws_time start;
    uint64_t first_packet;
} ws_burst;

typedef struct {
    ws_burst bursts[WS_BURSTS];
    uint64_t burst_count, sent, delivered;
    ws_time delivered_at;
    ws_time quiet; /* All the time so far with nothing in flight. */
    bool is_marked;
    uint64_t step_packets; /* 0 while the traffic has no rhythm. */
    uint64_t step_start;   /* The current step's first packet. */
} ws_rhythm;

void ws_rhythm_sent(ws_rhythm *rhythm, ws_time now);
void ws_rhythm_delivered(ws_rhythm *rhythm, ws_time now);
/* The program's word that the next packet begins a step. */
void ws_rhythm_mark(ws_rhythm *rhythm);
/* The share of the current step that has been delivered. There must be a rhythm. */
double ws_rhythm_progress(const ws_rhythm *rhythm);
