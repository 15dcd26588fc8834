/* Holds an allgather to the pace of a scatter that runs beside it.
 *
 * A scatter loads the uplinks and an allgather the downlinks. Both are full only if a rank
 * multicasts one segment while the job's ranks each get one chunk. Left to its own window, the
 * allgather would take more, and the scatter would end alone with the downlinks idle.
 *
 * Unlike message/pace.h, which works within one collective, it links two. So it counts in the
 * manager, which is all that reductions and messages share. */
#pragma once

#include <math.h>
#include <stdbool.h>

#define WS_MOST_SAVED_SEGMENTS 8

typedef struct {
    bool is_scattering;
    double segments; /* So many may be sent now. */
} ws_scatter_pace;

static inline void ws_scatter_pace_chunk_sent(ws_scatter_pace *pace, unsigned ranks) {
    pace->segments = fmin(pace->segments + 1.0 / ranks, WS_MOST_SAVED_SEGMENTS);
}

static inline bool ws_scatter_pace_allows(const ws_scatter_pace *pace) {
    return !pace->is_scattering || pace->segments >= 1;
}

static inline void ws_scatter_pace_segment_sent(ws_scatter_pace *pace) {
    pace->segments = fmax(pace->segments - 1, 0);
}
