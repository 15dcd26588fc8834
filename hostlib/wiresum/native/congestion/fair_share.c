/* For sums on a routed network, whose routers drop instead of marking, and where TCP competes.
 *
 * Flows share a link as they share its queue. So the window may add to the ambient round-trip time
 * nearly as much as that already has. Alone, the flow keeps a short queue, and beside another it
 * holds a little less than that one does, whichever congestion control the other has. */
#include "congestion/algorithms.h"

/* BBR may keep only a few packets in a queue, so a longer one would starve it. */
#define LEAST_TARGET (4 * WS_MILLISECOND)
/* Below 2, so that two such flows do not drive each other up. A short queue is mostly bursts, and
 * measures longer than it is. */
#define TIMES_AMBIENT 1.95
#define TIMES_SHORT_AMBIENT 1.55
#define LONG_AMBIENT (35 * WS_MILLISECOND)
/* The steering by rates in target_rtt stays within these. */
#define LEAST_TIMES_AMBIENT 0.6
#define MOST_TIMES_AMBIENT 2.2
/* With less of its free rate than this, the flow no longer backs off for a loss. */
#define STARVED_SHARE 0.4
/* A path this quick holds no competitor's queue, so it shows the free rate. */
#define FREE_RTT (5 * WS_MILLISECOND)
/* A chunk waits for several ranks in turn, and for the slowest of them. That is no queue. */
#define TIMES_LATENESS 8
#define CORRECTION_GAIN 5
/* With less of the queue than this, a loss is not the flow's own doing. */
#define BLAMELESS_TIMES_AMBIENT 1.6
#define KEPT_AFTER_LOSS 0.7
#define KEPT_UNTIL_MEASURED 0.75
#define STALE_TIMES_RTT 1.3
#define RECENT_RTT_KEPT 0.9

static bool is_starved(const ws_fair_share *state) {
    return state->rate < STARVED_SHARE * state->free_rate;
}

/* Near the size at which the queue last overflowed, it grows no faster than TCP's. */
static double grown(const ws_cwnd *cwnd, const ws_fair_share *state, double room) {
    double size = cwnd->size, most = cwnd->in_slow_start ? size : 1 + size / 8;
    bool is_near = size > state->overflowed_at * 0.6 && size < state->overflowed_at * 1.1;
    if (is_near && !is_starved(state)) most = 1;
    return size + fmin(most, size * room / 2);
}

/* A competitor's queue changes while it is measured. So a flow that knows the rate which it had
 * with a short queue also steers toward half of that. */
static double target_rtt(const ws_cwnd *cwnd, const ws_fair_share *state) {
    double length = fmin((double)cwnd->ambient_rtt / LONG_AMBIENT, 1);
    double times = TIMES_SHORT_AMBIENT + length * (TIMES_AMBIENT - TIMES_SHORT_AMBIENT);
    if (state->free_rate) times += CORRECTION_GAIN * (0.5 - state->rate / state->free_rate);
    times = fmin(fmax(times, LEAST_TIMES_AMBIENT), MOST_TIMES_AMBIENT);
    return fmax(LEAST_TARGET, times * cwnd->ambient_rtt) + TIMES_LATENESS * cwnd->lateness;
}

static void track_rates(const ws_cwnd *cwnd, ws_fair_share *state, double rtt) {
    if (!rtt || !cwnd->was_full) return;
    double rate = cwnd->size / rtt;
    state->rate += (rate - state->rate) / (state->rate ? 8 : 1);
    if (TIMES_AMBIENT * cwnd->ambient_rtt < FREE_RTT && rtt < 2 * FREE_RTT)
        state->free_rate +=
            (state->rate - state->free_rate) / (state->rate > state->free_rate ? 16 : 512);
}

static void end_round(ws_cwnd *cwnd, ws_fair_share *state, ws_time now) {
    typeof(state->round) round = state->round;
    double ambient = cwnd->ambient_rtt, size = cwnd->size;
    double rtt = round.timed ? (double)round.total_rtt / round.timed : 0;
    track_rates(cwnd, state, rtt);
    double target = target_rtt(cwnd, state);
    /* A loss shows only once it is repaired, so what counts is the queue of some rounds ago. */
    state->recent_rtt = fmax(rtt, RECENT_RTT_KEPT * state->recent_rtt);
    if (cwnd->is_ambient_new) {
        /* That overflow was then a newcomer's doing. */
        if (ambient > STALE_TIMES_RTT * state->measured.ambient) state->overflowed_at = 0;
        state->measured = (typeof(state->measured)){size, state->recent_rtt, ambient};
    }
    cwnd->is_ambient_new = cwnd->is_ambient_stale = false;
    if (rtt && state->recent_rtt < ambient) cwnd->ambient_rtt = state->recent_rtt;
    if (round.lost && !is_starved(state) && state->recent_rtt > BLAMELESS_TIMES_AMBIENT * ambient) {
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
    cwnd->size = round.lost ? fmax(size, fmin(cwnd->size, cwnd->loss_floor)) : size;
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
