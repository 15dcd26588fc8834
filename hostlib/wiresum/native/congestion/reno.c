/* Reno, as in RFC 5681. A mark counts as a loss, as in RFC 3168. */
#include "congestion/algorithms.h"

static void halve(ws_cwnd *cwnd, ws_algorithm_state *state) {
    if (state->reno_recovering) return;
    cwnd->size = fmin(fmax(cwnd->size / 2, WS_SMALLEST_WINDOW), cwnd->most);
    state->reno_recovering = cwnd->in_flight;
    cwnd->in_slow_start = false;
}

static void delivered(ws_cwnd *cwnd, ws_algorithm_state *state, ws_delivery delivery) {
    if (state->reno_recovering)
        state->reno_recovering--;
    else if (delivery.marked)
        halve(cwnd, state);
    else if (cwnd->was_full)
        cwnd->size += cwnd->in_slow_start ? 1 : delivery.gain / cwnd->size;
    if (cwnd->in_flight < cwnd->size / 2) cwnd->was_full = false;
}

const ws_algorithm ws_reno_algorithm = {.delivered = delivered, .lost = halve};
