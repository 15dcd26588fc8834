#include "congestion.h"

#include <math.h>

/* The queueing delay to aim for. It keeps a link busy while a process waits for a core, and it is
 * the only sign of a queue in the host's own interface, which no switch can mark. */
#define QUEUE_TARGET (8 * WS_MILLISECOND)
#define SLOW_SAMPLES_THAT_END_START 8

static void start_round(ws_congestion *control) {
    control->window = fmin(fmax(control->window, control->least), control->most);
    control->round = (typeof(control->round)){.length = control->window, .shortest_trip = WS_NEVER};
}

void ws_congestion_init(ws_congestion *control, unsigned least, unsigned initial, unsigned most) {
    *control = (ws_congestion){
        .window = initial, .least = least, .most = most, .base_trip = WS_NEVER, .starting = true};
    start_round(control);
}

bool ws_congestion_allows(ws_congestion *control, unsigned in_flight) {
    if (in_flight + 1 <= control->window) return true;
    control->round.filled = true;
    return false;
}

static void end_round(ws_congestion *control) {
    typeof(control->round) round = control->round;
    bool timed = round.shortest_trip != WS_NEVER;
    ws_time queued = timed ? round.shortest_trip - control->base_trip : 0;
    double window = control->window;
    control->marked_share += ((double)round.marked / round.delivered - control->marked_share) / 8;
    control->calm_rounds = round.marked || round.lost ? 0 : control->calm_rounds + 1;

    if (queued > QUEUE_TARGET) {
        /* So small a window builds no queue: the path itself has grown longer. */
        if (window <= control->least) control->base_trip = round.shortest_trip;
        window *= (double)(control->base_trip + QUEUE_TARGET) / round.shortest_trip;
    } else if (round.filled) {
        window += control->calm_rounds > 2 && queued < QUEUE_TARGET / 2 ? 1 + window / 8 : 1;
    }
    if (round.marked) window *= 1 - control->marked_share / 2;
    /* A full queue drops many packets and a faulty link a few, so the cut follows their number. */
    window -= 2 * round.lost;
    control->window = fmax(window, control->window / 2);
    start_round(control);
}

void ws_congestion_delivered(ws_congestion *control, ws_time trip, bool marked) {
    if (trip) {
        control->base_trip = ws_earlier(control->base_trip, trip);
        control->round.shortest_trip = ws_earlier(control->round.shortest_trip, trip);
        bool slow = trip - control->base_trip > QUEUE_TARGET / 2;
        control->slow_samples = slow ? control->slow_samples + 1 : 0;
    }
    if (marked || control->slow_samples >= SLOW_SAMPLES_THAT_END_START) control->starting = false;
    if (control->starting && control->round.filled)
        control->window = fmin(control->window + 1, control->most);
    control->round.marked += marked;
    if (++control->round.delivered >= control->round.length) end_round(control);
}

void ws_congestion_lost(ws_congestion *control) {
    control->starting = false;
    control->round.lost++;
}

void ws_congestion_path_changed(ws_congestion *control) {
    control->base_trip = control->round.shortest_trip = WS_NEVER;
}
