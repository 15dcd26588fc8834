/* How a job under MLCC gives way at the start of a training step, and later regains its window.
 *
 * The last step's window would take half the link from a job that is finishing. So a step starts
 * with one that fills the path but no queue. That costs a job alone little, since it doubles until
 * a mark comes. After a mark the job waits until the link looks free. */
#pragma once

#include "congestion/delay_bound.h"

#define WS_FREE_ROUNDS_THAT_END_A_WAIT 3
#define WS_CALM_ROUNDS_THAT_END_A_WAIT 12

typedef struct {
    double given_up;      /* The size to regain, or 0. */
    bool is_waiting;      /* Since it gave way, it has found the link taken. */
    ws_time busy_queue;   /* The queueing delay at which marks last came. */
    unsigned free_rounds; /* A run of rounds with under half of that delay. */
} ws_give_way;

static inline void ws_give_way_begin(ws_give_way *state, ws_cwnd *cwnd) {
    double fills_path = cwnd->size * cwnd->base_rtt / cwnd->last_rtt;
    state->given_up = fmax(state->given_up, cwnd->size);
    state->is_waiting = false;
    cwnd->size = fmin(fmax(ceil(fills_path), cwnd->loss_floor), state->given_up);
    cwnd->in_slow_start = false;
}

/* Notes a round, and returns whether the window may now double. `calm_rounds` is the run of rounds
 * with no mark or loss. Delay shows soonest that the other job has finished, but jitter can hide
 * that, so a long run ends the wait too. */
static inline bool ws_give_way_round(ws_give_way *state, bool marked, unsigned calm_rounds,
                                     ws_time queued) {
    if (marked && queued) state->busy_queue = ws_earlier(queued, WS_QUEUE_TARGET);
    bool is_free = calm_rounds && queued < state->busy_queue / 2;
    state->free_rounds = is_free ? state->free_rounds + 1 : 0;
    state->is_waiting |= !calm_rounds;
    if (!state->is_waiting || state->free_rounds >= WS_FREE_ROUNDS_THAT_END_A_WAIT) return true;
    return calm_rounds >= WS_CALM_ROUNDS_THAT_END_A_WAIT;
}
