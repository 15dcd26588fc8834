/* Reno, as in RFC 5681. A mark counts as a loss, as in RFC 3168. */
#include <math.h>

#include "congestion.h"

static void halve(ws_congestion *control) {
    if (control->reno.recovering) return;
    control->window = fmin(fmax(control->window / 2, WS_SMALLEST_WINDOW), control->most);
    control->reno.recovering = control->in_flight;
    control->starting = false;
}

static void delivered(ws_congestion *control, ws_time trip, bool marked, double gain) {
    (void)trip;
    if (control->reno.recovering)
        control->reno.recovering--;
    else if (marked)
        halve(control);
    else if (control->filled)
        control->window += control->starting ? 1 : gain / control->window;
    if (control->in_flight < control->window / 2) control->filled = false;
}

const ws_algorithm ws_reno_algorithm = {.delivered = delivered, .lost = halve};
