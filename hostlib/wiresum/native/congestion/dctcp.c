/* DCTCP, as in RFC 8257: once a round, the window is cut by half the share of marked packets.
 * delay_bound.h and give_way.h hold the two rules that are added to it. */
#include "congestion/algorithms.h"

#define RARELY_MARKED 0.01

/* By one packet a round, or by an eighth while the link looks idle. */
static double grown(const ws_cwnd *cwnd, const ws_dctcp *dctcp, ws_time queued, double gain) {
    bool ignores_delay = cwnd->size < cwnd->delay_floor && dctcp->alpha < RARELY_MARKED;
    bool is_idle = dctcp->calm_rounds > 2 && (queued < WS_QUEUE_TARGET / 2 || ignores_delay);
    return cwnd->size + gain * (is_idle ? 1 + cwnd->size / 8 : 1);
}

static void end_round(ws_cwnd *cwnd, ws_dctcp *dctcp, double gain) {
    typeof(dctcp->round) round = dctcp->round;
    bool is_timed = round.shortest_rtt != WS_NEVER;
    ws_time queued = is_timed ? ws_later(round.shortest_rtt - cwnd->base_rtt, 0) : 0;
    dctcp->alpha += ((double)round.marked / round.delivered - dctcp->alpha) / 8;
    dctcp->calm_rounds = round.marked || round.lost ? 0 : dctcp->calm_rounds + 1;

    double size = cwnd->size, given_up = dctcp->give_way.given_up;
    bool doubles = ws_give_way_round(&dctcp->give_way, round.marked, dctcp->calm_rounds, queued) &&
                   dctcp->calm_rounds && size < given_up;
    if (cwnd->was_full)
        size = doubles ? fmin(2 * size, given_up) : grown(cwnd, dctcp, queued, gain);
    size = ws_delay_limit(&dctcp->delay_bound, cwnd, queued, size);
    if (size >= given_up) dctcp->give_way.given_up = 0;

    /* A full queue drops many packets and a faulty link a few, so the cut follows their number. */
    size = fmax(size - 2 * round.lost, fmin(cwnd->size, cwnd->loss_floor));
    if (round.marked) size *= 1 - dctcp->alpha / 2 / gain;
    cwnd->size = fmax(size, cwnd->size / 2);
    cwnd->was_full = false;
    dctcp->round = (typeof(round)){0};
}

static void delivered(ws_cwnd *cwnd, ws_algorithm_state *state, ws_delivery delivery) {
    typeof(state->dctcp.round) *round = &state->dctcp.round;
    if (!round->delivered) {
        round->length = cwnd->size;
        round->shortest_rtt = WS_NEVER;
    }
    if (delivery.rtt) round->shortest_rtt = ws_earlier(round->shortest_rtt, delivery.rtt);
    bool is_paused = ws_delay_sample(&state->dctcp.delay_bound, cwnd, delivery.rtt);
    if (delivery.marked) cwnd->in_slow_start = false;
    if (cwnd->in_slow_start && cwnd->was_full && !is_paused) cwnd->size++;
    round->marked += delivery.marked;
    if (++round->delivered >= fmin(round->length, floor(cwnd->size)))
        end_round(cwnd, &state->dctcp, delivery.gain);
}

static void lost(ws_cwnd *cwnd __attribute__((unused)), ws_algorithm_state *state) {
    state->dctcp.round.lost++;
}

static void give_way(ws_cwnd *cwnd, ws_algorithm_state *state) {
    if (!cwnd->last_rtt) return;
    ws_give_way_begin(&state->dctcp.give_way, cwnd);
    state->dctcp.round = (typeof(state->dctcp.round)){0};
}

const ws_algorithm ws_dctcp_algorithm = {delivered, lost, give_way};
