/* For sums on a routed network, whose routers drop instead of marking, and where TCP competes.
 *
 * Flows share a link as they share its queue. So the window may add to the ambient round-trip time
 * nearly as much as that already has. Alone, the flow keeps a short queue, and beside another it
 * holds a little less than that one does, whichever congestion control the other has. */
#include "congestion/algorithms.h"

/* Below 2, so that two such flows do not drive each other up. */
#define TIMES_AMBIENT 1.9
/* With less of the queue than this, a loss is not the flow's own doing. */
#define BLAMELESS_TIMES_AMBIENT 1.6
#define KEPT_AFTER_LOSS 0.7
#define KEPT_UNTIL_MEASURED 0.75
#define STALE_TIMES_RTT 1.3
#define RECENT_RTT_KEPT 0.9

/* Near the size at which the queue last overflowed, it grows no faster than TCP's. */
static double grown(const ws_cwnd *cwnd, const ws_fair_share *state, double room) {
    double size = cwnd->size, most = cwnd->in_slow_start ? size : 1 + size / 8;
    if (size > state->overflowed_at * 0.6 && size < state->overflowed_at * 1.1) most = 1;
    return size + fmin(most, size * room / 2);
}

static void end_round(ws_cwnd *cwnd, ws_fair_share *state, ws_time now) {
    typeof(state->round) round = state->round;
    double ambient = cwnd->ambient_rtt, size = cwnd->size;
    double rtt = round.timed ? (double)round.total_rtt / round.timed : 0;
    double target = fmax(WS_QUEUE_TARGET, TIMES_AMBIENT * ambient);
    /* A loss shows only once it is repaired, so what counts is the queue of some rounds ago. */
    state->recent_rtt = fmax(rtt, RECENT_RTT_KEPT * state->recent_rtt);
    if (cwnd->is_ambient_new) state->measured = (typeof(state->measured)){size, state->recent_rtt};
    cwnd->is_ambient_new = cwnd->is_ambient_stale = false;
    if (rtt && rtt < ambient) cwnd->ambient_rtt += (rtt - ambient) / 4;
    if (round.lost && state->recent_rtt > BLAMELESS_TIMES_AMBIENT * ambient) {
        state->overflowed_at = size;
        size *= KEPT_AFTER_LOSS;
        cwnd->cut_at = now;
    } else if (rtt > target) {
        /* The delay may be a competitor's, which only the next measurement can tell. */
        double least =
            fmin(size, fmax(KEPT_UNTIL_MEASURED * state->measured.size, cwnd->delay_floor));
        size = fmax(size * fmax(target / rtt, 0.5), least);
        cwnd->is_ambient_stale = size == least && rtt > STALE_TIMES_RTT * state->measured.rtt;
        cwnd->in_slow_start = false;
    } else {
        if (rtt && cwnd->was_full) size = grown(cwnd, state, target / rtt - 1);
        size = fmax(size - round.lost, cwnd->size / 2);
    }
    cwnd->size = fmax(size, fmin(cwnd->size, cwnd->loss_floor));
    cwnd->was_full = false;
    state->round = (typeof(round)){0};
}

static void delivered(ws_cwnd *cwnd, ws_algorithm_state *state, ws_delivery delivery) {
    typeof(state->fair_share.round) *round = &state->fair_share.round;
    round->timed += delivery.rtt > 0;
    round->total_rtt += delivery.rtt;
    if (++round->delivered >= cwnd->size) end_round(cwnd, &state->fair_share, delivery.now);
}

static void lost(ws_cwnd *cwnd __attribute__((unused)), ws_algorithm_state *state) {
    state->fair_share.round.lost++;
}

const ws_algorithm ws_fair_share_algorithm = {.delivered = delivered, .lost = lost};
