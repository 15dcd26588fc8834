/* DCTCP, with a bound on queueing delay and a cut that tells random loss from a full queue. */
#include <math.h>

#include "congestion.h"

/* The queueing delay to aim for. It keeps a link busy while a process waits for a core, and it is
 * the only sign of a queue in the host's own interface, which no switch can mark. */
#define QUEUE_TARGET (8 * WS_MILLISECOND)
#define SLOW_SAMPLES_THAT_END_START 8
#define STUCK_ROUNDS_THAT_MOVE_BASE 8
#define SMALL_WINDOW 64
#define RARELY_MARKED 0.01
#define FREE_ROUNDS_THAT_END_A_WAIT 3
#define CALM_ROUNDS_THAT_END_A_WAIT 12

/* Delay shows soonest that the other job has finished, but jitter can hide that. */
static bool may_regain(const ws_dctcp *state) {
    return !state->is_waiting || state->free_rounds >= FREE_ROUNDS_THAT_END_A_WAIT ||
           state->calm_rounds >= CALM_ROUNDS_THAT_END_A_WAIT;
}

static double grown(const ws_congestion *control, ws_time queued, double gain) {
    const ws_dctcp *state = &control->dctcp;
    double window = control->window;
    if (window < state->yielded && state->calm_rounds && may_regain(state))
        return fmin(2 * window, state->yielded);
    bool is_unhurried = window < control->unhurried && state->marked_share < RARELY_MARKED;
    bool is_idle = state->calm_rounds > 2 && (queued < QUEUE_TARGET / 2 || is_unhurried);
    return window + gain * (is_idle ? 1 + window / 8 : 1);
}

static void end_round(ws_congestion *control, double gain) {
    ws_dctcp *state = &control->dctcp;
    typeof(state->round) round = state->round;
    bool timed = round.shortest_trip != WS_NEVER;
    ws_time queued = timed ? ws_later(round.shortest_trip - control->base_trip, 0) : 0;
    double window = control->window;
    state->marked_share += ((double)round.marked / round.delivered - state->marked_share) / 8;
    state->calm_rounds = round.marked || round.lost ? 0 : state->calm_rounds + 1;
    if (round.marked && queued) state->busy_queue = ws_earlier(queued, QUEUE_TARGET);
    bool is_free = state->calm_rounds && queued < state->busy_queue / 2;
    state->free_rounds = is_free ? state->free_rounds + 1 : 0;
    state->is_waiting |= !state->calm_rounds;

    /* If the delay outlasts so small a window, the path itself has grown longer. */
    double lowest = control->unhurried;
    bool is_slow = queued > QUEUE_TARGET && window >= lowest;
    bool is_stuck = is_slow && window < fmin(lowest + 1, SMALL_WINDOW);
    state->stuck_rounds = is_stuck ? state->stuck_rounds + 1 : 0;
    if (state->stuck_rounds >= STUCK_ROUNDS_THAT_MOVE_BASE)
        control->base_trip = round.shortest_trip;
    else if (is_slow)
        window = fmax(lowest, window * (control->base_trip + QUEUE_TARGET) / round.shortest_trip);
    else if (control->filled)
        window = fmin(grown(control, queued, gain), queued > QUEUE_TARGET ? lowest : INFINITY);
    if (window >= state->yielded) state->yielded = 0;
    /* A full queue drops many packets and a faulty link a few, so the cut follows their number. */
    window -= 2 * round.lost;
    window = fmax(window, fmin(control->window, control->least));
    if (round.marked) window *= 1 - state->marked_share / 2 / gain;
    control->window = fmax(window, control->window / 2);
    control->filled = false;
    state->round = (typeof(round)){0};
}

static void delivered(ws_congestion *control, ws_time trip, bool marked, double gain) {
    ws_dctcp *state = &control->dctcp;
    if (!state->round.delivered) {
        state->round.length = control->window;
        state->round.shortest_trip = WS_NEVER;
    }
    if (trip) {
        state->round.shortest_trip = ws_earlier(state->round.shortest_trip, trip);
        bool slow =
            trip - control->base_trip > QUEUE_TARGET / 2 && control->window >= control->unhurried;
        state->slow_samples = slow ? state->slow_samples + 1 : 0;
    }
    if (marked || state->slow_samples >= SLOW_SAMPLES_THAT_END_START) control->starting = false;
    bool waits_for_samples = state->slow_samples && control->window >= control->unhurried;
    if (control->starting && control->filled && !waits_for_samples) control->window++;
    state->round.marked += marked;
    if (++state->round.delivered >= fmin(state->round.length, floor(control->window)))
        end_round(control, gain);
}

static void lost(ws_congestion *control) { control->dctcp.round.lost++; }

/* The last step's window would take half the link from a job that is finishing. One that fills the
 * path but no queue costs a job alone little, since it doubles until a mark comes. */
static void yield(ws_congestion *control) {
    ws_dctcp *state = &control->dctcp;
    if (!control->last_trip) return;
    double fills_path = control->window * control->base_trip / control->last_trip;
    state->yielded = fmax(state->yielded, control->window);
    state->is_waiting = false;
    state->round = (typeof(state->round)){0};
    control->window = fmin(fmax(ceil(fills_path), control->least), state->yielded);
    control->starting = false;
}

const ws_algorithm ws_dctcp_algorithm = {.delivered = delivered, .lost = lost, .yield = yield};
