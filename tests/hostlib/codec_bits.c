/* Compares the codec with docs/numbers.md's rules, worked one value at a time in doubles.
 * Prints how many blocks agreed, or the first that did not. */
#include <endian.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/narrow.h"

#define HALVES (2 * WS_BLOCK_VALUES)
#define QUARTERS (4 * WS_BLOCK_VALUES)
#define GROUP 128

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
    float values[HALVES], results[HALVES], residual[HALVES] = {0};
    uint32_t lanes[WS_BLOCK_VALUES];
    format.lane_bits = 16;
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

static int sign(size_t i) {
    const uint64_t flips[] = {0x85a308d3243f6a88, 0x0370734413198a2e};
    return flips[i % GROUP / 64] >> i % 64 & 1 ? -1 : 1;
}

/* Every rank gives the same values, so that the sum uses all its headroom. */
static void check_rotated(size_t count) {
    float values[QUARTERS] = {0}, rotated[QUARTERS], results[QUARTERS], residual[QUARTERS] = {0};
    uint8_t lanes[4 * WS_BLOCK_VALUES], sum[sizeof lanes] = {0};
    format.lane_bits = 8;
    for (size_t i = 0; i < count; i++) values[i] = value_in_block() + 0.0f;
    for (size_t i = 0; i < QUARTERS; i++) rotated[i] = values[i] * sign(i) / GROUP;
    for (size_t distance = 1; distance < GROUP; distance *= 2)
        for (size_t i = 0; i < QUARTERS; i++) {
            if (i & distance) continue;
            float first = rotated[i], second = rotated[i + distance];
            rotated[i] = first + second, rotated[i + distance] = first - second;
        }
    int own = ws_narrow_exponent(&format, values, residual, count);
    expect(own == ws_largest_exponent(rotated, QUARTERS), "a rotated exponent");
    int bits = 7 - ceil(log2(format.ranks)), units[QUARTERS];
    double unit = ldexp(1, own - 126 - bits), limit = own ? ldexp(1, bits) - 1 : 0;
    for (size_t i = 0; i < QUARTERS; i++)
        units[i] = fmax(fmin(rint(rotated[i] / unit), limit), -limit);
    ws_narrow_encode(&format, lanes, values, residual, count, own);
    for (unsigned rank = 0; rank < format.ranks; rank++) ws_lanes_add(sum, lanes, sizeof sum);
    ws_narrow_decode(&format, results, sum, count, own);
    for (size_t i = 0; i < count; i++) {
        int sent = 0, ranks = format.ranks;
        for (size_t j = 0; j < GROUP; j++)
            sent += units[i - i % GROUP + j] * (__builtin_parity(i & j) ? -sign(i) : sign(i));
        expect(same(results[i], sent * ranks * (unit / divisor())), "a rotated result");
        expect(same(residual[i], own ? values[i] - sent * unit : 0), "a rotated residual");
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
                check_narrow(1 + lrand48() % HALVES);
                if (format.ranks <= 16) check_rotated(1 + lrand48() % QUARTERS);
            }
    }
    printf("%u\n", blocks);
}
