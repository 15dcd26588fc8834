/* Compares the codec with docs/numbers.md's rules, worked one value at a time in doubles.
 * Prints how many blocks agreed, or the first that did not. */
#include <endian.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/narrow.h"

static ws_format format;
static int exponent;

static void expect(bool holds, const char *what) {
    if (holds) return;
    printf("%s differs with %u ranks, exponent %d and operator %d\n", what, format.ranks, exponent,
           format.op);
    exit(1);
}

/* Random bits, often ending in a run of zeros or ones, which makes ties and near ties. */
static uint32_t awkward(void) {
    uint32_t bits = mrand48(), run = (UINT64_C(1) << lrand48() % 33) - 1;
    return lrand48() % 2 ? bits & ~run : bits | run;
}

/* A value of at most the block's exponent, down to zero and the subnormals. */
static float value_in_block(void) {
    int own = exponent - (lrand48() % 2 ? lrand48() % 40 : lrand48() % 8 ? 0 : lrand48() % 256);
    return ws_bits_float((awkward() & 0x807fffff) | (own > 0 ? own : 0) << 23);
}

static bool same(float a, float b) { return ws_float_bits(a) == ws_float_bits(b); }

static double divisor(void) { return format.op == WS_AVG ? format.ranks : 1; }

static void check_wide(size_t count) {
    float values[WS_BLOCK_VALUES];
    uint32_t lanes[WS_BLOCK_VALUES];
    int bits = 31 - ceil(log2(format.ranks));
    double unit = ldexp(1, exponent - 126 - bits), limit = ldexp(1, bits) - 1;
    for (size_t i = 0; i < count; i++) values[i] = value_in_block();
    unsigned zeroed = ws_block_encode(&format, (uint8_t *)lanes, values, count, exponent);
    for (size_t i = 0; i < count; i++) {
        double nearest = fmin(rint(values[i] / unit), limit);
        expect((int32_t)be32toh(lanes[i]) == nearest, "a lane");
        zeroed -= nearest == 0 && values[i] != 0;
        lanes[i] = htobe32((int32_t)awkward() >> lrand48() % 32);
    }
    expect(zeroed == 0, "the count of zeroed values");
    ws_block_decode(&format, values, (uint8_t *)lanes, count, exponent);
    for (size_t i = 0; i < count; i++)
        expect(same(values[i], (int32_t)be32toh(lanes[i]) * (unit / divisor())), "a result");
}

static void check_narrow(size_t count) {
    float values[WS_NARROW_VALUES], results[WS_NARROW_VALUES], residual[WS_NARROW_VALUES] = {0};
    uint32_t lanes[WS_BLOCK_VALUES];
    int bits = 15 - ceil(log2(format.ranks));
    double unit = ldexp(1, exponent - 126 - bits), limit = ldexp(1, bits) - 1;
    for (size_t i = 0; i < count; i++) values[i] = value_in_block() + 0.0f;
    ws_narrow_encode(&format, (uint8_t *)lanes, values, residual, count, exponent);
    ws_narrow_decode(&format, results, (uint8_t *)lanes, count, exponent);
    for (size_t i = 0; i < count; i++) {
        int32_t units = fmax(fmin(rint(values[i] / unit), limit), -limit);
        expect(same(results[i], units * (unit / divisor())), "a narrow result");
        expect(same(residual[i], values[i] - units * unit), "a residual");
    }
}

static void check_exponents_of_halves(ws_type type) {
    ws_format halves = {.type = type};
    for (uint32_t half = 0; half <= UINT16_MAX; half++) {
        uint16_t block[67] = {0};
        block[half % 67] = half;
        float value = type == WS_FLOAT16 ? ws_from_float16(half) : ws_from_bfloat16(half);
        expect(ws_block_exponent(&halves, block, 67) == (ws_float_bits(value) >> 23 & 255),
               "a 16-bit exponent");
    }
}

int main(void) {
    unsigned blocks = 0;
    format.type = WS_FLOAT32;
    check_exponents_of_halves(WS_FLOAT16);
    check_exponents_of_halves(WS_BFLOAT16);
    /* Sizes beside a power of two meet every exponent, and the others a few. */
    for (format.ranks = 2; format.ranks <= 2048; format.ranks++) {
        bool is_edge =
            __builtin_popcount(format.ranks) == 1 || __builtin_popcount(format.ranks - 1) == 1;
        int step = is_edge ? 1 : 85;
        for (exponent = format.ranks % step; exponent < WS_NON_FINITE; exponent += step)
            for (format.op = WS_SUM; format.op <= WS_AVG; format.op++, blocks++) {
                check_wide(1 + lrand48() % WS_BLOCK_VALUES);
                check_narrow(1 + lrand48() % WS_NARROW_VALUES);
            }
    }
    printf("%u\n", blocks);
}
