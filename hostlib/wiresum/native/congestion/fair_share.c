/* For sums on a routed network, whose routers drop instead of marking, and where TCP competes.
 *
 * Flows share a link as they share its queue. So the window may add to the ambient round-trip time
 * nearly as much as that already has. Alone, the flow keeps a short queue, and beside another it
 * holds a little less than that one does, whichever congestion control the other has. */
#include "congestion/algorithms.h"

/* Below 1, so that two such flows do not drive each other up. */
#define OF_AMBIENT 0.9
#define KEPT_AFTER_LOSS 0.7
#define CALM_ROUNDS 8

static void end_round(ws_cwnd *cwnd, ws_fair_share *state) {
    typeof(state->round) round = state->round;
    double ambient = cwnd->ambient_rtt, size = cwnd->size;
    double rtt = round.timed ? (double)round.total_rtt / round.timed : 0;
    double target = ambient + fmax(WS_QUEUE_TARGET, OF_AMBIENT * ambient);
    state->calm_rounds++;
    if (round.lost && !state->is_recovering) {
        /* A loss with no queue of ours is not our doing. */
        bool is_congestion = rtt > 1.5 * ambient;
        size = is_congestion ? size * KEPT_AFTER_LOSS : fmax(size - 2 * round.lost, size / 2);
        size = fmax(size, fmin(cwnd->size, cwnd->loss_floor));
        state->calm_rounds = 0;
    } else if (rtt > target) {
        size = fmax(size * fmax(target / rtt, 0.5), fmin(size, cwnd->delay_floor));
        cwnd->in_slow_start = false;
    } else if (rtt && cwnd->was_full) {
        double most = cwnd->in_slow_start                ? size
                      : state->calm_rounds > CALM_ROUNDS ? 1 + size / 8
                                                         : 1;
        size += fmin(most, size * (target / rtt - 1) / 2);
    }
    state->is_recovering = !state->calm_rounds;
    cwnd->size = size;
    cwnd->was_full = false;
    state->round = (typeof(round)){0};
}

static void delivered(ws_cwnd *cwnd, ws_algorithm_state *state, ws_delivery delivery) {
    typeof(state->fair_share.round) *round = &state->fair_share.round;
    round->timed += delivery.rtt > 0;
    round->total_rtt += delivery.rtt;
    if (++round->delivered >= cwnd->size) end_round(cwnd, &state->fair_share);
}

static void lost(ws_cwnd *cwnd __attribute__((unused)), ws_algorithm_state *state) {
    state->fair_share.round.lost++;
}

const ws_algorithm ws_fair_share_algorithm = {.delivered = delivered, .lost = lost};
