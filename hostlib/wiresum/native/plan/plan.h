/* Runs one rank's part of a plan: each step starts when those that it follows have ended. */
#pragma once

#include "message/messages.h"

typedef enum { WS_SEND, WS_RECEIVE, WS_ENCODE, WS_ADD, WS_DECODE, WS_STEP_KINDS } ws_step_kind;

typedef struct ws_step {
    ws_step_kind kind;
    /* Its data is what any step works on. The second word of its key is left to the engine. */
    ws_message message;
    const uint8_t *addend;
    uint64_t first; /* The first element to encode or decode. */
    const uint64_t *followers;
    size_t follower_count, waits_for;

    struct ws_step *next;
} ws_step;

/* It runs if the ranks agree on it in `after`, and else just ends. The caller owns it, as it does a
 * collective. */
typedef struct ws_plan {
    const ws_collective *after;
    /* A copy of `after` as it was posted. The engine changes the original once a plan is agreed. */
    const ws_collective *sum;
    ws_step *steps; /* Of sends that are ready, the first goes first. */
    size_t step_count;

    ws_outcome outcome;

    struct ws_plan *next;
    bool started;
    ws_step *ready, *last_ready, *travelling;
    uint64_t steps_done, completions;
} ws_plan;

/* The pending plans. Zero it, and fill in the first two members. */
typedef struct {
    ws_endpoint *endpoint;
    ws_messages *messages;
    ws_plan *first, *last;
    ws_time timed_at;
    bool has_failed; /* A step has. Only failing all pending work withdraws the plan's others. */
} ws_plans;

void ws_plans_post(ws_plans *plans, ws_plan *plan);
/* Returns when to call again. While a reduction is pending, the time counts as that one's. */
ws_time ws_plans_advance(ws_plans *plans, bool is_reducing);
void ws_plans_fail(ws_plans *plans);
