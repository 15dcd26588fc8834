#include "fit.h"

#include <math.h>

#define LEAST_LIMIT 8
#define ALLOWED_TRIPS 1.4
#define LEAST_PATIENCE 4
#define MOST_PATIENCE 64

void ws_fit_init(ws_fit *fit, unsigned most) {
    *fit = (ws_fit){.limit = most, .most = most, .patience = LEAST_PATIENCE, .base_trip = WS_NEVER};
}

static double grown(double limit) { return limit + 1 + limit / 8; }

/* Summing on a host costs less than an idle link, so the limit gives up only chunks that would
 * wait in a queue. The margin over one round trip is for jitter. */
static double shrunk(const ws_fit *fit) {
    double results = fit->round.results, in_flight = fit->round.most_in_flight;
    double missed_share = fit->round.missed / results;
    double useful_share = ALLOWED_TRIPS * fit->base_trip * results / fit->round.trips;
    double useful = fmin(in_flight * useful_share, grown(fit->limit));
    return fmax(useful, in_flight * (1 - missed_share));
}

/* The shortest single trip would be one that escaped all jitter, and the rest would look queued. */
static void track_base_trip(ws_fit *fit, ws_time trip) {
    fit->group.trips += trip;
    if (++fit->group.results < LEAST_LIMIT) return;
    fit->base_trip = ws_earlier(fit->base_trip, fit->group.trips / LEAST_LIMIT);
    fit->group = (typeof(fit->group)){0};
}

void ws_fit_take(ws_fit *fit, ws_fit_sample sample) {
    if (sample.sequence < fit->round.first) return;
    /* A chunk that missed has crossed the network twice. */
    ws_time trip = sample.missed ? sample.trip / 2 : sample.trip;
    track_base_trip(fit, trip);
    fit->round.trips += trip;
    fit->round.missed += sample.missed;
    if (sample.in_flight > fit->round.most_in_flight) fit->round.most_in_flight = sample.in_flight;
    if (++fit->round.results < fmax(fit->round.most_in_flight, LEAST_LIMIT)) return;

    double limit = fit->limit;
    if (fit->round.missed) {
        limit = shrunk(fit);
        /* Growth that misses at once is tried ever more rarely, since each try costs misses. */
        if (fit->calm_rounds > fit->patience)
            fit->patience = fit->calm_rounds > fit->patience + 2
                                ? LEAST_PATIENCE
                                : fmin(2 * fit->patience, MOST_PATIENCE);
        fit->calm_rounds = 0;
    } else if (++fit->calm_rounds > fit->patience) {
        limit = grown(limit);
    }
    fit->limit = fmin(fmax(limit, LEAST_LIMIT), fit->most);
    fit->round = (typeof(fit->round)){.first = sample.next_sequence};
}
