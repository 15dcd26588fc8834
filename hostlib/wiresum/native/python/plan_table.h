/* Reads the table of steps that wiresum._plans makes, and checks every bound in it. */
#pragma once

#include <Python.h>

#include "plan/plan.h"

typedef struct {
    Py_buffer *buffers; /* What the rows' `buffer` numbers. */
    size_t buffer_count;
    unsigned rank, size;
} ws_plan_bounds;

/* Fills in the plan's `step_count` steps, which then point into the table and the buffers. The
 * plan's `sum` must be set. */
bool ws_plan_read(ws_plan *plan, const Py_buffer *table, const ws_plan_bounds *bounds);
