/* A Hadamard transform with fixed random signs. It spreads each value over its group, so that one
 * large value does not leave its neighbours with no bits. See docs/numbers.md. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define WS_GROUP_VALUES 128

/* Both take whole groups. No rotated value is larger than the largest of its group was. */
void ws_rotate(float *restrict rotated, const float *restrict values, size_t count);
/* Works on integers, and so rounds nothing. */
void ws_rotate_back(int32_t *units, size_t count);
