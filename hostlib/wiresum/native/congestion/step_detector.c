/* A step is many bursts, as of DDP's buckets, so no fixed pause can tell where one ends. Steps
 * are cut at the longest pauses that make the last three of them equal. */
#include "congestion/step_detector.h"

#include <math.h>

#define STEPS_COMPARED 3
#define SIZE_TOLERANCE 1.125
#define PAUSE_CONTRAST 1.25 /* Between steps, against within them. */
#define LEAST_PAUSE WS_MILLISECOND
#define LEAST_IDLE_SHARE (1.0 / 16) /* With less, there is no room for another job's turn. */
#define LEAST_STEP_PACKETS 512      /* A step of a few windows never makes up for a slow start. */
#define MARKED_PAUSE WS_NEVER

typedef struct {
    const ws_burst *starts[STEPS_COMPARED + 1]; /* Of the current step, then of earlier ones. */
    unsigned count;
    ws_time shortest_between, longest_within;
} division;

static division divide(const ws_step_detector *detector, ws_time least_pause) {
    division steps = {.shortest_between = WS_NEVER};
    uint64_t oldest = detector->burst_count > WS_BURSTS ? detector->burst_count - WS_BURSTS : 0;
    for (uint64_t i = detector->burst_count; i-- > oldest && steps.count <= STEPS_COMPARED;) {
        const ws_burst *burst = &detector->bursts[i % WS_BURSTS];
        if (burst->pause < least_pause) {
            steps.longest_within = ws_later(steps.longest_within, burst->pause);
        } else {
            steps.starts[steps.count++] = burst;
            steps.shortest_between = ws_earlier(steps.shortest_between, burst->pause);
        }
    }
    return steps;
}

/* The largest of the steps, or 0 if they do not look like training steps. */
static uint64_t step_packets(const ws_step_detector *detector, const division *steps) {
    if (steps->count <= STEPS_COMPARED) return 0;
    double least = INFINITY, most = 0;
    for (unsigned i = 0; i < STEPS_COMPARED; i++) {
        double packets = steps->starts[i]->first_packet - steps->starts[i + 1]->first_packet;
        least = fmin(least, packets);
        most = fmax(most, packets);
    }
    double period = steps->starts[0]->start - steps->starts[1]->start;
    bool stand_out = steps->shortest_between >= PAUSE_CONTRAST * steps->longest_within &&
                     steps->shortest_between >= LEAST_IDLE_SHARE * period;
    bool are_alike = most <= least * SIZE_TOLERANCE &&
                     detector->sent - steps->starts[0]->first_packet <= most * SIZE_TOLERANCE;
    return stand_out && are_alike && least >= LEAST_STEP_PACKETS ? most : 0;
}

static void learn(ws_step_detector *detector) {
    for (ws_time least_pause = MARKED_PAUSE; least_pause;) {
        division steps = divide(detector, least_pause);
        detector->step_packets = step_packets(detector, &steps);
        if (detector->step_packets) {
            detector->step_start = steps.starts[0]->first_packet;
            return;
        }
        least_pause = steps.longest_within;
    }
}

void ws_step_detector_sent(ws_step_detector *detector, ws_time now) {
    ws_time pause = detector->sent == detector->delivered ? now - detector->delivered_at : 0;
    detector->idle += pause;
    if (detector->is_marked || !detector->sent) pause = MARKED_PAUSE;
    if (pause >= LEAST_PAUSE) {
        detector->bursts[detector->burst_count++ % WS_BURSTS] =
            (ws_burst){pause, now, detector->sent};
        detector->is_marked = false;
        learn(detector);
    }
    if (++detector->sent - detector->step_start > 2 * detector->step_packets)
        detector->step_packets = 0;
}

void ws_step_detector_delivered(ws_step_detector *detector, ws_time now) {
    detector->delivered++;
    detector->delivered_at = now;
}

double ws_step_progress(const ws_step_detector *detector) {
    double delivered = (double)detector->delivered - detector->step_start;
    return fmin(fmax(delivered / detector->step_packets, 0), 1);
}
