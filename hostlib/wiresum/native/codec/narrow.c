#include "codec/narrow.h"

#include <endian.h>
#include <math.h>

#include "base/vector.h"
#include "codec/fold.h"
#include "codec/rotation.h"
#include "codec/scaling.h"
#include "wire/packet.h"

static size_t block_values(const ws_format *format) { return ws_narrow_values(format->lane_bits); }

static bool is_rotated(const ws_format *format) { return format->lane_bits == 8; }

/* How many fewer a value has than in a lane of its own. */
static int spared_bits(const ws_format *format) { return 32 - format->lane_bits; }

/* The type in which a block that is not finite travels. */
static ws_type half_type(ws_type type) { return type == WS_FLOAT16 ? WS_FLOAT16 : WS_BFLOAT16; }

static int unit_exponent(const ws_format *format, uint8_t exponent) {
    return ws_unit_exponent(format->ranks, exponent) + spared_bits(format);
}

/* Fills the whole block, with zeros after `count`. */
WS_VECTORISED static void load(const ws_format *format, float *restrict floats, const void *values,
                               const float *restrict residual, size_t count) {
    const float *plain = ws_as_floats(floats, values, count, format->type);
    if (plain != floats) memcpy(floats, plain, count * sizeof *floats);
    for (size_t i = 0; residual && i < count; i++) floats[i] += residual[i];
    memset(floats + count, 0, (block_values(format) - count) * sizeof *floats);
}

WS_VECTORISED static unsigned quantise(const ws_format *format, int32_t *restrict units,
                                       const float *restrict floats, uint8_t exponent) {
    int32_t limit = (1 << (ws_magnitude_bits(format->ranks) - spared_bits(format))) - 1;
    double scale = ws_power_of_two(-unit_exponent(format, exponent));
    size_t count = block_values(format);
    unsigned zeroed = 0;
    WS_EACH_SCALED(count, scale, {
        int32_t nearest = WS_NEAREST(floats[i] * factor);
        units[i] = nearest > limit ? limit : nearest < -limit ? -limit : nearest;
        zeroed += (nearest == 0) & (floats[i] != 0);
    });
    return zeroed;
}

WS_VECTORISED static void dequantise(float *restrict floats, const int32_t *restrict units,
                                     size_t count, double unit) {
    WS_EACH_SCALED(count, unit, floats[i] = units[i] * factor);
}

WS_VECTORISED static void keep_loss(float *restrict residual, const float *restrict floats,
                                    const int32_t *restrict units, size_t count, double unit) {
    /* Units that were rotated back, all under 2^14, can come to more than a float32 holds. */
    if (unit > 0x1p114)
        for (size_t i = 0; i < count; i++) residual[i] = floats[i] - units[i] * unit;
    else
        WS_EACH_SCALED(count, unit, residual[i] = floats[i] - units[i] * factor);
}

/* A lane is one number with a value for each digit, so a negative value borrows from the next. The
 * borrows add up with the lanes. */
static inline void pack_digits(ws_lane *restrict lanes, const int32_t *restrict units,
                               unsigned bits) {
    for (size_t i = 0; i < WS_BLOCK_VALUES; i++) {
        uint32_t lane = 0;
        for (unsigned digit = 0; digit < 32 / bits; digit++)
            lane += (uint32_t)units[i + digit * WS_BLOCK_VALUES] << digit * bits;
        lanes[i] = htobe32(lane);
    }
}

/* Adding half its range to each digit makes them all positive, which returns the borrows. */
static inline void unpack_digits(int32_t *restrict units, const ws_lane *restrict lanes,
                                 unsigned bits) {
    uint32_t mask = (1u << bits) - 1, half = 1u << (bits - 1), halves = UINT32_MAX / mask * half;
    for (size_t i = 0; i < WS_BLOCK_VALUES; i++) {
        uint32_t lane = be32toh(lanes[i]) + halves;
        for (unsigned digit = 0; digit < 32 / bits; digit++)
            units[i + digit * WS_BLOCK_VALUES] =
                (int32_t)(lane >> digit * bits & mask) - (int32_t)half;
    }
}

/* These two give the loops above a constant width, which lets them vectorise. */
WS_VECTORISED static void pack(ws_lane *restrict lanes, const int32_t *restrict units,
                               unsigned bits) {
    if (bits == 8)
        pack_digits(lanes, units, 8);
    else
        pack_digits(lanes, units, 16);
}

WS_VECTORISED static void unpack(int32_t *restrict units, const ws_lane *restrict lanes,
                                 unsigned bits) {
    if (bits == 8)
        unpack_digits(units, lanes, 8);
    else
        unpack_digits(units, lanes, 16);
}

/* Returns the values to round: `floats`, or `scratch` filled with their rotation. */
static const float *rotate(const ws_format *format, float *scratch, const float *floats) {
    if (!is_rotated(format)) return floats;
    ws_rotate(scratch, floats, block_values(format));
    return scratch;
}

uint8_t ws_narrow_exponent(const ws_format *format, const void *values, const float *residual,
                           size_t count) {
    _Alignas(64) float floats[WS_MOST_NARROW_VALUES], scratch[WS_MOST_NARROW_VALUES];
    if (!residual && !is_rotated(format)) return ws_block_exponent(format, values, count);
    load(format, floats, values, residual, count);
    return ws_largest_exponent(rotate(format, scratch, floats), block_values(format));
}

unsigned ws_narrow_encode(const ws_format *format, uint8_t *block, const void *values,
                          float *residual, size_t count, uint8_t exponent) {
    _Alignas(64) float floats[WS_MOST_NARROW_VALUES], scratch[WS_MOST_NARROW_VALUES];
    load(format, floats, values, residual, count);
    /* A rotated residual only shrinks once its values are zero. It ends among the subnormals. */
    if (exponent == WS_NON_FINITE || (exponent == 0 && is_rotated(format))) {
        if (is_rotated(format))
            memset(block, 0, WS_BLOCK_BYTES);
        else
            ws_from_floats(block, floats, block_values(format), half_type(format->type));
        /* An overflow must not reach the next step. */
        if (residual) memset(residual, 0, count * sizeof *residual);
        return 0;
    }
    _Alignas(64) int32_t units[WS_MOST_NARROW_VALUES];
    unsigned zeroed = quantise(format, units, rotate(format, scratch, floats), exponent);
    pack((ws_lane *)block, units, format->lane_bits);
    if (residual) {
        if (is_rotated(format)) ws_rotate_back(units, block_values(format));
        keep_loss(residual, floats, units, count, ws_power_of_two(unit_exponent(format, exponent)));
    }
    return is_rotated(format) ? 0 : zeroed;
}

void ws_narrow_decode(const ws_format *format, void *values, const uint8_t *block, size_t count,
                      uint8_t exponent) {
    _Alignas(64) float floats[WS_MOST_NARROW_VALUES];
    if (exponent != WS_NON_FINITE) {
        _Alignas(64) int32_t units[WS_MOST_NARROW_VALUES];
        double unit = ws_power_of_two(unit_exponent(format, exponent));
        unpack(units, (const ws_lane *)block, format->lane_bits);
        if (is_rotated(format)) ws_rotate_back(units, block_values(format));
        dequantise(floats, units, count, format->op == WS_AVG ? unit / format->ranks : unit);
    } else if (is_rotated(format)) {
        for (size_t i = 0; i < count; i++) floats[i] = NAN;
    } else {
        ws_as_floats(floats, block, count, half_type(format->type));
    }
    ws_from_floats(values, floats, count, format->type);
}

void ws_narrow_reduce(const ws_format *format, uint8_t *out, const void *const *payloads,
                      size_t offset, uint8_t exponent) {
    if (exponent == WS_NON_FINITE && !is_rotated(format)) {
        ws_fold_halves((uint16_t *)out, payloads, format->ranks, offset / 2, block_values(format),
                       half_type(format->type), format->op == WS_AVG ? format->ranks : 1);
        return;
    }
    memset(out + offset, 0, WS_BLOCK_BYTES);
    for (unsigned rank = 0; rank < format->ranks; rank++)
        ws_lanes_add(out + offset, (const uint8_t *)payloads[rank] + offset, WS_BLOCK_BYTES);
}
