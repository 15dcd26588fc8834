#include "congestion/slot_limit.h"

#include <math.h>

#define LEAST_LIMIT 8
#define ALLOWED_RTTS 1.4
#define LEAST_HOLDOFF 4
#define MOST_HOLDOFF 64

void ws_slot_limit_init(ws_slot_limit *slots, unsigned most) {
    *slots = (ws_slot_limit){
        .limit = most, .most = most, .holdoff = LEAST_HOLDOFF, .base_rtt = WS_NEVER};
}

static double grown(double limit) { return limit + 1 + limit / 8; }

/* Summing on a host costs less than an idle link, so the limit gives up only chunks that would
 * wait in a queue. The margin over one RTT is for jitter. */
static double shrunk(const ws_slot_limit *slots) {
    double results = slots->round.results, in_flight = slots->round.most_in_flight;
    double missed_share = slots->round.missed / results;
    double useful_share = ALLOWED_RTTS * slots->base_rtt * results / slots->round.total_rtt;
    double useful = fmin(in_flight * useful_share, grown(slots->limit));
    return fmax(useful, in_flight * (1 - missed_share));
}

/* The shortest single sample would be one that escaped all jitter, and others would look queued. */
static void track_base_rtt(ws_slot_limit *slots, ws_time rtt) {
    slots->group.total_rtt += rtt;
    if (++slots->group.results < LEAST_LIMIT) return;
    slots->base_rtt = ws_earlier(slots->base_rtt, slots->group.total_rtt / LEAST_LIMIT);
    slots->group = (typeof(slots->group)){0};
}

void ws_slot_limit_update(ws_slot_limit *slots, ws_slot_sample sample) {
    if (sample.sequence < slots->round.first) return;
    /* A chunk that missed has crossed the network twice. */
    ws_time rtt = sample.missed ? sample.rtt / 2 : sample.rtt;
    track_base_rtt(slots, rtt);
    slots->round.total_rtt += rtt;
    slots->round.missed += sample.missed;
    if (sample.in_flight > slots->round.most_in_flight)
        slots->round.most_in_flight = sample.in_flight;
    if (++slots->round.results < fmax(slots->round.most_in_flight, LEAST_LIMIT)) return;

    double limit = slots->limit;
    if (slots->round.missed) {
        limit = shrunk(slots);
        /* Growth that misses at once is tried ever more rarely, since each try costs misses. */
        if (slots->calm_rounds > slots->holdoff)
            slots->holdoff = slots->calm_rounds > slots->holdoff + 2
                                 ? LEAST_HOLDOFF
                                 : fmin(2 * slots->holdoff, MOST_HOLDOFF);
        slots->calm_rounds = 0;
    } else if (++slots->calm_rounds > slots->holdoff) {
        limit = grown(limit);
    }
    slots->limit = fmin(fmax(limit, LEAST_LIMIT), slots->most);
    slots->round = (typeof(slots->round)){.first = sample.next_sequence};
}
