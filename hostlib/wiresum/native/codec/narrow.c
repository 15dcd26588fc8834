#include "codec/narrow.h"

#include <endian.h>

#include "base/vector.h"
#include "codec/fold.h"
#include "codec/scaling.h"
#include "wire/packet.h"

#define SPARED_BITS 16 /* How many fewer a value has than in a lane of its own. */

/* The type in which a block that is not finite travels. */
static ws_type half_type(ws_type type) { return type == WS_FLOAT16 ? WS_FLOAT16 : WS_BFLOAT16; }

static int unit_exponent(unsigned ranks, uint8_t exponent) {
    return ws_unit_exponent(ranks, exponent) + SPARED_BITS;
}

/* Fills the whole block, with zeros after `count`. */
WS_VECTORISED static void load(float *restrict floats, ws_type type, const void *values,
                               const float *restrict residual, size_t count) {
    const float *plain = ws_as_floats(floats, values, count, type);
    if (plain != floats) memcpy(floats, plain, count * sizeof *floats);
    for (size_t i = 0; residual && i < count; i++) floats[i] += residual[i];
    memset(floats + count, 0, (WS_NARROW_VALUES - count) * sizeof *floats);
}

WS_VECTORISED static unsigned quantise(int32_t *restrict units, const float *restrict floats,
                                       double scale, int32_t limit) {
    unsigned zeroed = 0;
    WS_EACH_SCALED(WS_NARROW_VALUES, scale, {
        int32_t nearest = WS_NEAREST(floats[i] * factor);
        units[i] = nearest > limit ? limit : nearest < -limit ? -limit : nearest;
        zeroed += (nearest == 0) & (floats[i] != 0);
    });
    return zeroed;
}

WS_VECTORISED static void keep_loss(float *restrict residual, const float *restrict floats,
                                    const int32_t *restrict units, size_t count, double unit) {
    WS_EACH_SCALED(count, unit, residual[i] = floats[i] - units[i] * factor);
}

/* A lane is low + 65536 x high as a number, so a negative low half borrows from the high one. The
 * borrows add up with the lanes, and unpacking returns them. */
WS_VECTORISED static void pack(ws_lane *restrict lanes, const int32_t *restrict units) {
    for (size_t i = 0; i < WS_BLOCK_VALUES; i++)
        lanes[i] = htobe32((uint32_t)units[i] + ((uint32_t)units[i + WS_BLOCK_VALUES] << 16));
}

WS_VECTORISED static void unpack(float *restrict floats, const ws_lane *restrict lanes,
                                 double unit) {
    WS_EACH_SCALED(WS_BLOCK_VALUES, unit, {
        uint32_t lane = be32toh(lanes[i]);
        int32_t low = (int16_t)lane, high = (int16_t)((lane - (uint32_t)low) >> 16);
        floats[i] = low * factor;
        floats[i + WS_BLOCK_VALUES] = high * factor;
    });
}

uint8_t ws_narrow_exponent(const ws_format *format, const void *values, const float *residual,
                           size_t count) {
    _Alignas(64) float floats[WS_NARROW_VALUES];
    if (!residual) return ws_block_exponent(format, values, count);
    load(floats, format->type, values, residual, count);
    return ws_largest_exponent(floats, count);
}

unsigned ws_narrow_encode(const ws_format *format, uint8_t *block, const void *values,
                          float *residual, size_t count, uint8_t exponent) {
    _Alignas(64) float floats[WS_NARROW_VALUES];
    load(floats, format->type, values, residual, count);
    if (exponent == WS_NON_FINITE) {
        ws_from_floats(block, floats, WS_NARROW_VALUES, half_type(format->type));
        /* An overflow must not reach the next step. */
        if (residual) memset(residual, 0, count * sizeof *residual);
        return 0;
    }
    _Alignas(64) int32_t units[WS_NARROW_VALUES];
    int scale = unit_exponent(format->ranks, exponent);
    unsigned zeroed = quantise(units, floats, ws_power_of_two(-scale),
                               (1 << (ws_magnitude_bits(format->ranks) - SPARED_BITS)) - 1);
    if (residual) keep_loss(residual, floats, units, count, ws_power_of_two(scale));
    pack((ws_lane *)block, units);
    return zeroed;
}

void ws_narrow_decode(const ws_format *format, void *values, const uint8_t *block, size_t count,
                      uint8_t exponent) {
    _Alignas(64) float floats[WS_NARROW_VALUES];
    if (exponent == WS_NON_FINITE) {
        ws_as_floats(floats, block, count, half_type(format->type));
    } else {
        double unit = ws_power_of_two(unit_exponent(format->ranks, exponent));
        unpack(floats, (const ws_lane *)block, format->op == WS_AVG ? unit / format->ranks : unit);
    }
    ws_from_floats(values, floats, count, format->type);
}

void ws_narrow_reduce(const ws_format *format, uint8_t *out, const void *const *payloads,
                      size_t offset, uint8_t exponent) {
    if (exponent == WS_NON_FINITE) {
        ws_fold_halves((uint16_t *)out, payloads, format->ranks, offset / 2, WS_NARROW_VALUES,
                       half_type(format->type), format->op == WS_AVG ? format->ranks : 1);
        return;
    }
    memset(out + offset, 0, WS_BLOCK_BYTES);
    for (unsigned rank = 0; rank < format->ranks; rank++)
        ws_lanes_add(out + offset, (const uint8_t *)payloads[rank] + offset, WS_BLOCK_BYTES);
}
