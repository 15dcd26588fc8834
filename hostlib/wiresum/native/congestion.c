/* What the controls have in common, and MLCC, which steers a base algorithm by the job's steps. */
#include "congestion.h"

#include <limits.h>
#include <math.h>

#define STEPS_THAT_A_MARK_LASTS 32
/* A fair share beside one rival doubles a step's time, and so does waiting for an equal's turn. */
#define STARVED_SLOWDOWN 2.3
#define HEAD_START_GROWTH 0.5
#define HEAD_START_KEPT 0.9
#define BEST_PACE_AGING 1.01 /* The path may have become slower for good. */

static const ws_algorithm *algorithm(const ws_congestion *control) {
    return control->governor->rule.base == WS_RENO ? &ws_reno_algorithm : &ws_dctcp_algorithm;
}

/* Without marks, no switch's queue limits the job, and there is nobody to take turns with. */
static bool follows_steps(const ws_governor *governor) {
    const ws_rhythm *rhythm = &governor->rhythm;
    return governor->rule.at_end && governor->marked_at &&
           rhythm->delivered - governor->marked_at < STEPS_THAT_A_MARK_LASTS * rhythm->step_packets;
}

static double gain(const ws_governor *governor) {
    if (!follows_steps(governor)) return 1;
    ws_rule rule = governor->rule;
    double slope = rule.at_end - rule.at_start;
    return rule.at_start + slope * ws_rhythm_progress(&governor->rhythm) +
           fabs(slope) * governor->head_start;
}

/* Giving way to a much larger job would starve a small one, so it earns a head start. */
static void begin_step(ws_governor *governor, ws_time now) {
    ws_time busy = now - governor->rhythm.quiet;
    uint64_t start = governor->rhythm.step_start;
    if (governor->step_start && start > governor->step_start) {
        double pace = (double)(busy - governor->busy_at_step) / (start - governor->step_start);
        double best = governor->best_pace ? fmin(governor->best_pace, pace) : pace;
        governor->head_start = pace > STARVED_SLOWDOWN * best
                                   ? fmin(governor->head_start + HEAD_START_GROWTH, 1)
                                   : governor->head_start * HEAD_START_KEPT;
        governor->best_pace = best * BEST_PACE_AGING;
    }
    governor->step_start = start;
    governor->busy_at_step = busy;
}

void ws_congestion_init(ws_congestion *control, ws_governor *governor, unsigned least,
                        unsigned unhurried, unsigned initial, unsigned most) {
    *control = (ws_congestion){.governor = governor,
                               .window = fmin(fmax(initial, least), most),
                               .least = least,
                               .unhurried = fmax(least, unhurried),
                               .most = most,
                               .starting = true};
    ws_congestion_path_changed(control);
}

unsigned ws_buffer_share(const ws_governor *governor, unsigned flows) {
    if (!governor->buffer_packets) return UINT_MAX;
    unsigned share = governor->buffer_packets / (flows ? flows : 1);
    return share > WS_SMALLEST_WINDOW ? share : WS_SMALLEST_WINDOW;
}

bool ws_congestion_allows(ws_congestion *control, unsigned in_flight) {
    const ws_governor *governor = control->governor;
    unsigned in_other_flows = governor->in_flight - control->in_flight;
    if (governor->buffer_packets && in_flight >= WS_SMALLEST_WINDOW &&
        in_flight + in_other_flows >= governor->buffer_packets)
        return false;
    if (in_flight + 1 <= control->window) return true;
    control->filled = true;
    return false;
}

void ws_congestion_sent(ws_congestion *control, ws_time now) {
    ws_governor *governor = control->governor;
    ws_rhythm_sent(&governor->rhythm, now);
    control->in_flight++;
    governor->in_flight++;
    if (governor->step_start != governor->rhythm.step_start) begin_step(governor, now);
    if (follows_steps(governor) && control->step_start != governor->rhythm.step_start) {
        control->step_start = governor->rhythm.step_start;
        if (algorithm(control)->yield) algorithm(control)->yield(control);
    }
}

void ws_congestion_delivered(ws_congestion *control, ws_time now, ws_time trip, bool marked) {
    ws_rhythm_delivered(&control->governor->rhythm, now);
    if (marked) control->governor->marked_at = control->governor->rhythm.delivered;
    control->in_flight--;
    control->governor->in_flight--;
    if (trip) {
        control->base_trip = ws_earlier(control->base_trip, trip);
        control->last_trip = trip;
    }
    algorithm(control)->delivered(control, trip, marked, gain(control->governor));
    control->window = fmin(fmax(control->window, WS_SMALLEST_WINDOW), control->most);
}

void ws_congestion_lost(ws_congestion *control) {
    control->starting = false;
    algorithm(control)->lost(control);
}

void ws_congestion_path_changed(ws_congestion *control) {
    control->base_trip = WS_NEVER;
    control->last_trip = 0;
}
