/* Turns a block of values into the integers that switches add, and back. See docs/numbers.md. */
#pragma once

#include "codec/types.h"

#define WS_BLOCK_VALUES 352
/* An exponent is that of float32, with its bias, so this one means NaN or infinity. */
#define WS_NON_FINITE 255

typedef struct {
    ws_type type;
    ws_operator op;
    unsigned ranks;
    unsigned lane_bits; /* Of one value. */
} ws_format;

/* The types that the functions below take. Python reads this list, and decides when to use them. */
static inline bool ws_fits_lane(ws_type type) {
    return type == WS_INT32 || type == WS_UINT32 || (type >= WS_FLOAT16 && type <= WS_FLOAT32);
}

static inline double ws_power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(1023 + exponent) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The bits of one rank's magnitude. The rest of the lane is sign and headroom for the sum. */
static inline int ws_magnitude_bits(unsigned ranks) {
    return ranks > 1 ? __builtin_clz(ranks - 1) - 1 : 31;
}

/* Magnitudes are below 2^(exponent - 126). */
static inline int ws_unit_exponent(unsigned ranks, uint8_t exponent) {
    return exponent - 126 - ws_magnitude_bits(ranks);
}

/* Asks for the block after the next one. A tensor is taken in order, but with so much other work
 * between blocks that the processor does not see it. An address past the end does no harm. */
static inline void ws_prefetch_ahead(const void *block, size_t bytes) {
    for (size_t at = 2 * bytes; at < 3 * bytes; at += 64)
        __builtin_prefetch((const void *)((uintptr_t)block + at), 0, 2);
}

/* Returns `values` if they are float32 already, and else fills `scratch`. */
const float *ws_as_floats(float *restrict scratch, const void *values, size_t count, ws_type type);
void ws_from_floats(void *values, const float *floats, size_t count, ws_type type);
uint8_t ws_largest_exponent(const float *values, size_t count);

/* The exponent of the largest magnitude; 0 for integers. */
uint8_t ws_block_exponent(const ws_format *format, const void *values, size_t count);

/* Fills a whole block of lanes, with zeros after `count`. Returns how many values that were not
 * zero it rounded to zero. */
unsigned ws_block_encode(const ws_format *format, uint8_t *lanes, const void *values, size_t count,
                         uint8_t exponent);
void ws_block_decode(const ws_format *format, void *values, const uint8_t *lanes, size_t count,
                     uint8_t exponent);
void ws_lanes_add(uint8_t *sum, const uint8_t *lanes, size_t bytes);

/* From every rank's own values, gives finite blocks the bits that a switch's sum would have,
 * and other blocks those of IEEE addition. With `as_doubles`, finite blocks of floats are added as
 * doubles instead. Returns what ws_block_encode does, for all ranks. */
unsigned ws_blocks_reduce(const ws_format *format, void *out, const void *const *values,
                          size_t total, bool as_doubles);
