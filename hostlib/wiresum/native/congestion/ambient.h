/* Measures the round-trip time that a routed job's path has without the job's own queues.
 *
 * Now and then all ranks let their chunks drain, and send a few alone. Rank 0 says when, by a mark
 * on an earlier chunk. */
#pragma once

#include "congestion/cwnd.h"

/* Which of a chunk's exponents holds the mark, which counts units of so many chunks to go. */
#define WS_QUIET 2
#define WS_NOTICE_UNIT 8
#define WS_LEAST_BURST 8 /* The chunks that may always go at once after a drain. */

typedef struct {
    uint64_t from, until;
} ws_chunk_range;

/* Zeros make a new one. */
typedef struct {
    ws_time marked_at;
    uint64_t marked_until; /* The end of the chunks that rank 0's last mark sends alone. */
    ws_chunk_range alone;
    uint64_t drained_at; /* The last chunk that was sent with no other in flight. */
    unsigned results, samples;
    ws_time total_rtt, longest_rtt;
} ws_ambient;

/* Whether rank 0 should mark chunk `sequence` now, so that the `alone` ones are measured. That
 * costs about two round trips. A new mark would cancel a measurement that is still to come, and on
 * a slow path every one, so none is made until the last has been measured. */
static inline bool ws_ambient_is_due(ws_ambient *ambient, const ws_cwnd *cwnd, ws_time now,
                                     uint64_t sequence, ws_chunk_range alone) {
    if (alone.from == alone.until || sequence < ambient->marked_until) return false;
    ws_time interval = ws_earlier(ws_later(40 * cwnd->ambient_rtt, WS_SECOND), 3 * WS_SECOND);
    if (ambient->marked_at &&
        now < ambient->marked_at + interval / (cwnd->is_ambient_stale ? 4 : 1))
        return false;
    ambient->marked_at = now;
    ambient->marked_until = alone.until;
    return true;
}

/* Enough that a rank with a larger window than this one has not passed the place already. */
static inline uint8_t ws_ambient_notice(const ws_cwnd *cwnd) {
    return ceil(fmin(3 * cwnd->size, cwnd->most) / WS_NOTICE_UNIT);
}

static inline void ws_ambient_begin(ws_ambient *ambient, ws_chunk_range alone) {
    ambient->alone = alone;
    ambient->total_rtt = ambient->longest_rtt = ambient->results = ambient->samples = 0;
}

/* Whether this chunk may go now. After a drain, a whole window at once might overflow a queue, so
 * half goes first, and then two chunks for each result. */
static inline bool ws_ambient_allows(ws_ambient *ambient, const ws_cwnd *cwnd, uint64_t sequence,
                                     unsigned in_flight) {
    if (!in_flight) ambient->drained_at = sequence;
    if (sequence == ambient->alone.from || sequence == ambient->alone.until) return !in_flight;
    return in_flight <
           WS_LEAST_BURST + cwnd->size / 2 + (sequence - ambient->drained_at - in_flight);
}

static inline bool ws_ambient_is_alone(const ws_ambient *ambient, uint64_t sequence) {
    return sequence >= ambient->alone.from && sequence < ambient->alone.until;
}

/* Takes the round trip of a chunk that went alone, or 0. A competitor's queue comes and goes, so a
 * measurement only moves the estimate half way, unless that is stale. */
static inline void ws_ambient_sample(ws_ambient *ambient, ws_cwnd *cwnd, ws_time rtt) {
    ambient->samples += rtt > 0;
    ambient->total_rtt += rtt;
    ambient->longest_rtt = ws_later(ambient->longest_rtt, rtt);
    if (++ambient->results != ambient->alone.until - ambient->alone.from || !ambient->samples)
        return;
    /* The rank that starts last finds its own chunks waiting, so its mean alone is too short. */
    ws_time mean = (ambient->total_rtt / ambient->samples + ambient->longest_rtt) / 2;
    cwnd->ambient_rtt =
        cwnd->ambient_rtt && !cwnd->is_ambient_stale ? (cwnd->ambient_rtt + mean) / 2 : mean;
    cwnd->is_ambient_new = true;
}
