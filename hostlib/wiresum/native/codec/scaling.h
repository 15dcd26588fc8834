/* Multiplying a block by one factor, in float32 wherever that gives the bits that doubles give. */
#pragma once

#include "codec/types.h"

/* Whether it is a power of two and a normal float32. A product with an integer is then never
 * subnormal, and one with a float is exact unless its nearest integer is zero. */
static inline bool ws_scales_exactly(double factor) {
    uint64_t bits;
    memcpy(&bits, &factor, sizeof bits);
    return bits << 12 == 0 && factor >= 0x1p-126 && factor <= 0x1p127;
}

/* Runs a statement for each `i` below `count`. Its `factor` is a float where that is exact, since
 * a vector holds twice as many of those. */
#define WS_EACH_SCALED(count, scale, ...)                                                          \
    do {                                                                                           \
        if (ws_scales_exactly(scale)) {                                                            \
            float factor = scale;                                                                  \
            for (size_t i = 0; i < (count); i++) __VA_ARGS__;                                      \
        } else {                                                                                   \
            double factor = scale;                                                                 \
            for (size_t i = 0; i < (count); i++) __VA_ARGS__;                                      \
        }                                                                                          \
    } while (0)

/* The addition rounds to the nearest integer and leaves it in the low bits. */
static inline int32_t ws_nearest(double value) {
    double shifted = value + 0x1.8p52;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return (int32_t)bits;
}

/* Only GCC for x86 is known to round a vector of floats in one instruction. */
#if defined(__x86_64__) && defined(__NO_MATH_ERRNO__) && !defined(__clang__)
#define WS_NEAREST(x) _Generic(x, float: __builtin_irintf(x), default: ws_nearest(x))
#else
#define WS_NEAREST(x) ws_nearest(x)
#endif
