/* Measures the round-trip time that a routed job's path has without the job's own queues.
 *
 * Now and then all ranks let their chunks drain, and send a few alone. Rank 0 says when, by a mark
 * on an earlier chunk. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* Which of a chunk's exponents holds the mark. */
#define WS_QUIET 2

/* Zeros make a new one. */
typedef struct {
    ws_time due_at;
    uint64_t from, until; /* The chunks that go alone. */
    unsigned results, samples;
    ws_time total_rtt;
} ws_ambient;

/* Whether rank 0 should mark a chunk now. `rtt` is the last measurement, or 0. */
static inline bool ws_ambient_is_due(ws_ambient *ambient, ws_time rtt, ws_time now) {
    if (now < ambient->due_at) return false;
    /* It costs about two round trips. */
    ambient->due_at = now + ws_earlier(ws_later(64 * rtt, WS_SECOND), 4 * WS_SECOND);
    return true;
}

static inline void ws_ambient_begin(ws_ambient *ambient, uint64_t from, unsigned chunks) {
    *ambient = (ws_ambient){.due_at = ambient->due_at, .from = from, .until = from + chunks};
}

/* Whether this chunk must wait until nothing is in flight. */
static inline bool ws_ambient_drains(const ws_ambient *ambient, uint64_t sequence) {
    return sequence == ambient->from || sequence == ambient->until;
}

static inline bool ws_ambient_is_alone(const ws_ambient *ambient, uint64_t sequence) {
    return sequence >= ambient->from && sequence < ambient->until;
}

/* Takes the round trip of a chunk that went alone, or 0. Returns the measurement, or until then 0.
 */
static inline ws_time ws_ambient_sample(ws_ambient *ambient, ws_time rtt) {
    ambient->samples += rtt > 0;
    ambient->total_rtt += rtt;
    bool is_last = ++ambient->results == ambient->until - ambient->from;
    return is_last && ambient->samples ? ambient->total_rtt / ambient->samples : 0;
}
