/* Bounds the queueing delay that a flow causes, which DCTCP itself does not. Delay is the only sign
 * of a queue in the host's own interface, since no switch can mark that one. */
#pragma once

#include "congestion/cwnd.h"

/* This much keeps a link busy while a process waits for a processor. */
#define WS_QUEUE_TARGET (8 * WS_MILLISECOND)
#define WS_SLOW_SAMPLES_THAT_END_START 8
#define WS_STUCK_ROUNDS_THAT_MOVE_BASE 8
#define WS_SMALL_WINDOW 64

typedef struct {
    unsigned slow_samples, stuck_rounds; /* Each counts a run. */
} ws_delay_bound;

/* Pauses slow start at one slow sample, and ends it after several. Returns whether it is paused. */
static inline bool ws_delay_sample(ws_delay_bound *bound, ws_cwnd *cwnd, ws_time rtt) {
    bool applies = cwnd->size >= cwnd->delay_floor;
    bool is_slow = applies && rtt - cwnd->base_rtt > WS_QUEUE_TARGET / 2;
    if (rtt) bound->slow_samples = is_slow ? bound->slow_samples + 1 : 0;
    if (bound->slow_samples >= WS_SLOW_SAMPLES_THAT_END_START) cwnd->in_slow_start = false;
    return applies && bound->slow_samples;
}

/* Limits the size that is `wanted` after a round in which every packet was `queued` so long. */
static inline double ws_delay_limit(ws_delay_bound *bound, ws_cwnd *cwnd, ws_time queued,
                                    double wanted) {
    double lowest = cwnd->delay_floor;
    bool is_slow = queued > WS_QUEUE_TARGET && cwnd->size >= lowest;
    bool is_stuck = is_slow && cwnd->size < fmin(lowest + 1, WS_SMALL_WINDOW);
    bound->stuck_rounds = is_stuck ? bound->stuck_rounds + 1 : 0;
    /* If the delay lasts with so small a window, it is no queue of ours: the path is longer. */
    if (bound->stuck_rounds >= WS_STUCK_ROUNDS_THAT_MOVE_BASE) {
        cwnd->base_rtt += queued;
        return cwnd->size;
    }
    if (!is_slow) return fmin(wanted, queued > WS_QUEUE_TARGET ? lowest : INFINITY);
    ws_time base = cwnd->base_rtt;
    return fmax(lowest, cwnd->size * (base + WS_QUEUE_TARGET) / (base + queued));
}
