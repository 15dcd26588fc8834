#include "fit.h"

#include <math.h>

#define LEAST_LIMIT 8
#define CALM_ROUNDS_BEFORE_GROWTH 4

void ws_fit_init(ws_fit *fit, unsigned most) {
    *fit = (ws_fit){.limit = most, .most = most, .base_trip = WS_NEVER};
}

static double grown(double limit) { return limit + 1 + limit / 8; }

/* Summing on a host costs less than an idle link, so the limit gives up only chunks that would
 * wait in a queue. It allows a round trip of jitter, and another for a detour to the owner. */
static double shrunk(const ws_fit *fit) {
    double results = fit->round.results, in_flight = fit->round.most_in_flight;
    double missed_share = fit->round.missed / results;
    double useful_share = 2 * (1 + missed_share) * fit->base_trip * results / fit->round.trips;
    double useful = fmin(in_flight * useful_share, grown(fit->limit));
    return fmax(useful, in_flight * (1 - missed_share));
}

void ws_fit_take(ws_fit *fit, ws_fit_sample sample) {
    if (sample.sequence < fit->round.first) return;
    fit->base_trip = ws_earlier(fit->base_trip, sample.trip);
    fit->round.trips += sample.trip;
    fit->round.missed += sample.missed;
    if (sample.in_flight > fit->round.most_in_flight) fit->round.most_in_flight = sample.in_flight;
    if (++fit->round.results < fmax(fit->round.most_in_flight, LEAST_LIMIT)) return;

    double limit = fit->limit;
    if (fit->round.missed) {
        limit = shrunk(fit);
        fit->calm_rounds = 0;
    } else if (++fit->calm_rounds > CALM_ROUNDS_BEFORE_GROWTH) {
        limit = grown(limit);
    }
    fit->limit = fmin(fmax(limit, LEAST_LIMIT), fit->most);
    fit->round = (typeof(fit->round)){.first = sample.next_sequence};
}
