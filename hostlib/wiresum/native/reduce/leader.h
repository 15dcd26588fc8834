/* Adds up the integers of a domain's ranks, for the chunks that this rank leads. The sum is the
 * domain's contribution, so it is kept for repair as long as a rank's own is. */
#pragma once

#include "reduce/window.h"

typedef struct ws_local_sum ws_local_sum;

typedef struct {
    const ws_window *window;
    ws_local_sum *sums; /* Two windows. */
    uint8_t *datagrams; /* Laid out as the window's. */
} ws_local_sums;

/* For zeroed sums. Free them even if this fails. */
bool ws_local_sums_init(ws_local_sums *sums, const ws_window *window);
void ws_local_sums_free(ws_local_sums *sums);
/* Takes one rank's part. Returns the domain's contribution, if that part was the last. */
const ws_packet *ws_local_sums_add(ws_local_sums *sums, const ws_packet *part);
/* Returns the domain's contribution. If it lacks parts, asks for those and returns NULL. */
const ws_packet *ws_local_sums_collect(ws_local_sums *sums, uint64_t sequence);
/* Whether a packet's payload is its chunk's sum here, which stays in place for two windows. */
bool ws_local_sums_hold(const ws_local_sums *sums, const ws_packet *packet);
