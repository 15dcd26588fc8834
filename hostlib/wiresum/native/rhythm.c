/* A step is many bursts, as of DDP's buckets, so no fixed silence can tell where one ends. Steps
 * are cut at the longest pauses that make the last three of them equal. */
#include "rhythm.h"

#include <math.h>

#define STEPS_COMPARED 3
#define SIZE_TOLERANCE 1.125
#define PAUSE_CONTRAST 1.25 /* Between steps, against within them. */
#define LEAST_PAUSE WS_MILLISECOND
#define LEAST_QUIET_SHARE (1.0 / 16) /* With less, there is no room for another job's turn. */
#define LEAST_STEP_PACKETS 512       /* A step of a few windows never makes up for a slow start. */
#define MARKED_PAUSE WS_NEVER

typedef struct {
    const ws_burst *starts[STEPS_COMPARED + 1]; /* Of the current step, then of earlier ones. */
    unsigned count;
    ws_time shortest_between, longest_within;
} division;

static division divide(const ws_rhythm *rhythm, ws_time least_pause) {
    division steps = {.shortest_between = WS_NEVER};
    uint64_t oldest = rhythm->burst_count > WS_BURSTS ? rhythm->burst_count - WS_BURSTS : 0;
    for (uint64_t i = rhythm->burst_count; i-- > oldest && steps.count <= STEPS_COMPARED;) {
        const ws_burst *burst = &rhythm->bursts[i % WS_BURSTS];
        if (burst->pause < least_pause) {
            steps.longest_within = ws_later(steps.longest_within, burst->pause);
        } else {
            steps.starts[steps.count++] = burst;
            steps.shortest_between = ws_earlier(steps.shortest_between, burst->pause);
        }
    }
    return steps;
}

/* The largest of the steps, or 0 if they are no rhythm. */
static uint64_t step_packets(const ws_rhythm *rhythm, const division *steps) {
    if (steps->count <= STEPS_COMPARED) return 0;
    double least = INFINITY, most = 0;
    for (unsigned i = 0; i < STEPS_COMPARED; i++) {
        double packets = steps->starts[i]->first_packet - steps->starts[i + 1]->first_packet;
        least = fmin(least, packets);
        most = fmax(most, packets);
    }
    double period = steps->starts[0]->start - steps->starts[1]->start;
    bool stand_out = steps->shortest_between >= PAUSE_CONTRAST * steps->longest_within &&
                     steps->shortest_between >= LEAST_QUIET_SHARE * period;
    bool are_alike = most <= least * SIZE_TOLERANCE &&
                     rhythm->sent - steps->starts[0]->first_packet <= most * SIZE_TOLERANCE;
    return stand_out && are_alike && least >= LEAST_STEP_PACKETS ? most : 0;
}

static void learn(ws_rhythm *rhythm) {
    for (ws_time least_pause = MARKED_PAUSE; least_pause;) {
        division steps = divide(rhythm, least_pause);
        rhythm->step_packets = step_packets(rhythm, &steps);
        if (rhythm->step_packets) {
            rhythm->step_start = steps.starts[0]->first_packet;
            return;
        }
        least_pause = steps.longest_within;
    }
}

void ws_rhythm_sent(ws_rhythm *rhythm, ws_time now) {
    ws_time pause = rhythm->sent == rhythm->delivered ? now - rhythm->delivered_at : 0;
    rhythm->quiet += pause;
    if (rhythm->is_marked || !rhythm->sent) pause = MARKED_PAUSE;
    if (pause >= LEAST_PAUSE) {
        rhythm->bursts[rhythm->burst_count++ % WS_BURSTS] = (ws_burst){pause, now, rhythm->sent};
        rhythm->is_marked = false;
        learn(rhythm);
    }
    if (++rhythm->sent - rhythm->step_start > 2 * rhythm->step_packets) rhythm->step_packets = 0;
}

void ws_rhythm_delivered(ws_rhythm *rhythm, ws_time now) {
    rhythm->delivered++;
    rhythm->delivered_at = now;
}

void ws_rhythm_mark(ws_rhythm *rhythm) { rhythm->is_marked = true; }

double ws_rhythm_progress(const ws_rhythm *rhythm) {
    double delivered = (double)rhythm->delivered - rhythm->step_start;
    return fmin(fmax(delivered / rhythm->step_packets, 0), 1);
}
