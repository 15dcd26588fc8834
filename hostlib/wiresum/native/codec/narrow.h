/* Lanes of 16 or 8 bits: two or four values share each integer that a switch adds. Eight-bit ones
 * hold the values rotated. See docs/numbers.md. */
#pragma once

#include "codec/lanes.h"

#define WS_MOST_NARROW_VALUES (4 * WS_BLOCK_VALUES)

static inline size_t ws_narrow_values(unsigned lane_bits) {
    return WS_BLOCK_VALUES * 32 / lane_bits;
}

/* `residual` may be NULL. It is added to the values, and encoding replaces it with what was lost.
 */
uint8_t ws_narrow_exponent(const ws_format *format, const void *values, const float *residual,
                           size_t count);
/* Fills a whole block: with integers, or if the exponent is WS_NON_FINITE with 16-bit floats, for
 * which 8-bit lanes have no room. Returns what ws_block_encode does, or 0 for rotated values. */
unsigned ws_narrow_encode(const ws_format *format, uint8_t *block, const void *values,
                          float *residual, size_t count, uint8_t exponent);
void ws_narrow_decode(const ws_format *format, void *values, const uint8_t *block, size_t count,
                      uint8_t exponent);
/* Reduces the block at `offset` of each rank's payload into the same of `out`. */
void ws_narrow_reduce(const ws_format *format, uint8_t *out, const void *const *payloads,
                      size_t offset, uint8_t exponent);
