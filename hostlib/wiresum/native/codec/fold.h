/* Reduction in a type's own arithmetic, in rank order. */
#pragma once

#include "codec/types.h"

/* Reduces `count` elements from element `first` of each rank's values into the same of `out`. */
void ws_fold(void *out, const void *const *values, unsigned ranks, size_t first, size_t count,
             ws_type type, ws_operator op);

/* The same for a sum of 16-bit floats, which is kept as float32 until it has been divided. */
void ws_fold_halves(uint16_t *out, const void *const *values, unsigned ranks, size_t first,
                    size_t count, ws_type type, unsigned divisor);

/* Turns sums into averages. Integers round down. */
void ws_divide(void *sums, size_t count, ws_type type, unsigned ranks);
