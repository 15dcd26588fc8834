/* Reduction in a type's own arithmetic, in rank order. */
#pragma once

#include "types.h"

/* Reduces `count` elements from element `first` of each rank's values into the same of `out`. */
void ws_fold(void *out, const void *const *values, unsigned ranks, size_t first, size_t count,
             ws_type type, ws_operator op);

/* Turns sums into averages. Integers round down. */
void ws_divide(void *sums, size_t count, ws_type type, unsigned ranks);
