/* Reads the table of steps that the library's Python makes, and checks every bound in it. */
#pragma once

#include "plan/plan.h"

typedef struct {
    uint8_t *data;
    size_t length;
    bool is_read_only;
} ws_plan_buffer;

typedef struct {
    const uint64_t *words;
    size_t word_count;
    const ws_plan_buffer *buffers; /* What the rows' `buffer` numbers. */
    size_t buffer_count;
    unsigned rank, size;
} ws_plan_table;

/* Fills in the plan's `step_count` steps, which then point into the table and its buffers. The
 * plan's `sum` must be set. */
bool ws_plan_read(ws_plan *plan, const ws_plan_table *table);
