/* MLCC makes a job more aggressive as its training step goes on, so that jobs on one link slide
 * apart and take turns. It steers any algorithm, by a gain. docs/congestion.md gives the rules. */
#pragma once

#include "congestion/step_detector.h"

typedef struct {
    double gain_at_start, gain_at_end; /* Of a step. Zeros turn MLCC off. */
    ws_step_detector steps;
    uint64_t marked_at;   /* The packets delivered up to the last mark. */
    uint64_t step_start;  /* The first packet of the step that is being timed. */
    ws_time busy_at_step; /* The time with packets in flight, up to that step. */
    double best_pace;     /* The least busy time for each packet, in any recent step. */
    double head_start;    /* From 0 to 1, which is worth a whole step of progress. */
} ws_mlcc;

/* Returns whether MLCC is steering. */
bool ws_mlcc_sent(ws_mlcc *mlcc, ws_time now);
/* Returns the gain, which is 1 unless MLCC is steering. */
double ws_mlcc_delivered(ws_mlcc *mlcc, ws_time now, bool marked);
