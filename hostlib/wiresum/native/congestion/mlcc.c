#include "congestion/mlcc.h"

#include <math.h>

#define STEPS_THAT_A_MARK_LASTS 32
/* A fair share beside one rival doubles a step's time, and so does waiting for an equal's turn. */
#define STARVED_SLOWDOWN 2.3
#define HEAD_START_GROWTH 0.5
#define HEAD_START_KEPT 0.9
#define BEST_PACE_AGING 1.01 /* The path may have become slower for good. */

/* Without marks, no switch's queue limits the job, and there is nobody to take turns with. */
static bool is_steering(const ws_mlcc *mlcc) {
    const ws_step_detector *steps = &mlcc->steps;
    return mlcc->gain_at_end && mlcc->marked_at &&
           steps->delivered - mlcc->marked_at < STEPS_THAT_A_MARK_LASTS * steps->step_packets;
}

/* Giving way to a much larger job would starve a small one, so a slow step earns a head start. */
static void begin_step(ws_mlcc *mlcc, ws_time now) {
    ws_time busy = now - mlcc->steps.idle;
    uint64_t start = mlcc->steps.step_start;
    if (mlcc->step_start && start > mlcc->step_start) {
        double pace = (double)(busy - mlcc->busy_at_step) / (start - mlcc->step_start);
        double best = mlcc->best_pace ? fmin(mlcc->best_pace, pace) : pace;
        mlcc->head_start = pace > STARVED_SLOWDOWN * best
                               ? fmin(mlcc->head_start + HEAD_START_GROWTH, 1)
                               : mlcc->head_start * HEAD_START_KEPT;
        mlcc->best_pace = best * BEST_PACE_AGING;
    }
    mlcc->step_start = start;
    mlcc->busy_at_step = busy;
}

bool ws_mlcc_sent(ws_mlcc *mlcc, ws_time now) {
    ws_step_detector_sent(&mlcc->steps, now);
    if (mlcc->step_start != mlcc->steps.step_start) begin_step(mlcc, now);
    return is_steering(mlcc);
}

double ws_mlcc_delivered(ws_mlcc *mlcc, ws_time now, bool marked) {
    ws_step_detector_delivered(&mlcc->steps, now);
    if (marked) mlcc->marked_at = mlcc->steps.delivered;
    if (!is_steering(mlcc)) return 1;
    double slope = mlcc->gain_at_end - mlcc->gain_at_start;
    return mlcc->gain_at_start + slope * ws_step_progress(&mlcc->steps) +
           fabs(slope) * mlcc->head_start;
}
