#include "codec/lanes.h"

#include <endian.h>

#include "base/vector.h"
#include "codec/fold.h"
#include "codec/scaling.h"
#include "wire/packet.h"

WS_VECTORISED const float *ws_as_floats(float *restrict scratch, const void *values, size_t count,
                                        ws_type type) {
    const uint16_t *restrict halves = values;
    if (type == WS_FLOAT32) return values;
    if (type == WS_FLOAT16)
        for (size_t i = 0; i < count; i++) scratch[i] = ws_from_float16(halves[i]);
    else
        for (size_t i = 0; i < count; i++) scratch[i] = ws_from_bfloat16(halves[i]);
    return scratch;
}

WS_VECTORISED void ws_from_floats(void *values, const float *floats, size_t count, ws_type type) {
    uint16_t *restrict halves = values;
    if (type == WS_FLOAT32)
        memcpy(values, floats, count * sizeof *floats);
    else if (type == WS_FLOAT16)
        for (size_t i = 0; i < count; i++) halves[i] = ws_to_float16(floats[i]);
    else
        for (size_t i = 0; i < count; i++) halves[i] = ws_to_bfloat16(floats[i]);
}

WS_VECTORISED uint8_t ws_largest_exponent(const float *values, size_t count) {
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = ws_float_bits(values[i]) & 0x7fffffff;
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest >> 23;
}

/* Magnitudes of 16-bit floats are in the order of their bits, so only the largest is converted. */
WS_VECTORISED static float largest_half(const uint16_t *halves, size_t count, ws_type type) {
    int16_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        int16_t magnitude = halves[i] & 0x7fff;
        largest = magnitude > largest ? magnitude : largest;
    }
    return type == WS_FLOAT16 ? ws_from_float16(largest) : ws_from_bfloat16(largest);
}

WS_VECTORISED static void swap_bytes(ws_lane *restrict to, const ws_lane *restrict from,
                                     size_t count) {
    for (size_t i = 0; i < count; i++) to[i] = htobe32(from[i]);
}

WS_VECTORISED static unsigned quantise(ws_lane *restrict lanes, const float *restrict values,
                                       size_t count, double scale, int32_t limit) {
    unsigned zeroed = 0;
    WS_EACH_SCALED(count, scale, {
        int32_t lane = WS_NEAREST(values[i] * factor);
        lanes[i] = htobe32(lane < limit ? lane : limit);
        zeroed += (lane == 0) & (values[i] != 0);
    });
    return zeroed;
}

WS_VECTORISED static void dequantise(float *restrict values, const ws_lane *restrict lanes,
                                     size_t count, double unit) {
    WS_EACH_SCALED(count, unit, values[i] = (int32_t)be32toh(lanes[i]) * factor);
}

uint8_t ws_block_exponent(const ws_format *format, const void *values, size_t count) {
    if (ws_is_integer(format->type)) return 0;
    ws_prefetch_ahead(values, count * ws_type_bytes(format->type));
    if (format->type == WS_FLOAT32) return ws_largest_exponent(values, count);
    float largest = largest_half(values, count, format->type);
    return ws_largest_exponent(&largest, 1);
}

unsigned ws_block_encode(const ws_format *format, uint8_t *lanes, const void *values, size_t count,
                         uint8_t exponent) {
    _Alignas(64) float scratch[WS_BLOCK_VALUES];
    ws_prefetch_ahead(values, count * ws_type_bytes(format->type));
    ws_prefetch_ahead(lanes, WS_HEADER_BYTES + WS_BLOCK_BYTES);
    if (count < WS_BLOCK_VALUES) memset(lanes + 4 * count, 0, WS_BLOCK_BYTES - 4 * count);
    if (ws_is_integer(format->type)) {
        swap_bytes((ws_lane *)lanes, values, count);
        return 0;
    }
    /* Above 128 ranks the largest value can round up to a power of two, whose sum would wrap. */
    int32_t limit = (UINT32_C(1) << ws_magnitude_bits(format->ranks)) - 1;
    return quantise((ws_lane *)lanes, ws_as_floats(scratch, values, count, format->type), count,
                    ws_power_of_two(-ws_unit_exponent(format->ranks, exponent)), limit);
}

void ws_block_decode(const ws_format *format, void *values, const uint8_t *lanes, size_t count,
                     uint8_t exponent) {
    _Alignas(64) float scratch[WS_BLOCK_VALUES];
    ws_prefetch_ahead(values, count * ws_type_bytes(format->type));
    if (ws_is_integer(format->type)) {
        swap_bytes(values, (const ws_lane *)lanes, count);
        if (format->op == WS_AVG) ws_divide(values, count, format->type, format->ranks);
        return;
    }
    double unit = ws_power_of_two(ws_unit_exponent(format->ranks, exponent));
    if (format->op == WS_AVG) unit /= format->ranks;
    dequantise(format->type == WS_FLOAT32 ? values : scratch, (const ws_lane *)lanes, count, unit);
    if (format->type != WS_FLOAT32) ws_from_floats(values, scratch, count, format->type);
}

WS_VECTORISED void ws_lanes_add(uint8_t *sum, const uint8_t *lanes, size_t bytes) {
    ws_lane *restrict total = (ws_lane *)sum;
    const ws_lane *restrict next = (const ws_lane *)lanes;
    for (size_t i = 0; i < bytes / 4; i++) total[i] = htobe32(be32toh(total[i]) + be32toh(next[i]));
}

/* These two sum one finite block, which starts `offset` bytes into each rank's values and `out`. */
static unsigned sum_in_lanes(const ws_format *format, uint8_t *out, const void *const *values,
                             size_t offset, size_t count, uint8_t exponent) {
    uint8_t sum[WS_BLOCK_BYTES] = {0}, lanes[WS_BLOCK_BYTES];
    unsigned zeroed = 0;
    for (unsigned rank = 0; rank < format->ranks; rank++) {
        zeroed +=
            ws_block_encode(format, lanes, (const uint8_t *)values[rank] + offset, count, exponent);
        ws_lanes_add(sum, lanes, sizeof sum);
    }
    ws_block_decode(format, out + offset, sum, count, exponent);
    return zeroed;
}

static void sum_as_doubles(const ws_format *format, uint8_t *out, const void *const *values,
                           size_t offset, size_t count) {
    double sums[WS_BLOCK_VALUES] = {0}, divisor = format->op == WS_AVG ? format->ranks : 1;
    _Alignas(64) float scratch[WS_BLOCK_VALUES];
    for (unsigned rank = 0; rank < format->ranks; rank++) {
        const float *floats =
            ws_as_floats(scratch, (const uint8_t *)values[rank] + offset, count, format->type);
        for (size_t i = 0; i < count; i++) sums[i] += floats[i];
    }
    for (size_t i = 0; i < count; i++) scratch[i] = sums[i] / divisor;
    ws_from_floats(out + offset, scratch, count, format->type);
}

unsigned ws_blocks_reduce(const ws_format *format, void *out, const void *const *values,
                          size_t total, bool as_doubles) {
    unsigned zeroed = 0;
    for (size_t first = 0; first < total; first += WS_BLOCK_VALUES) {
        size_t count = total - first < WS_BLOCK_VALUES ? total - first : WS_BLOCK_VALUES;
        size_t offset = first * ws_type_bytes(format->type);
        uint8_t agreed = 0;
        for (unsigned rank = 0; rank < format->ranks; rank++) {
            uint8_t own = ws_block_exponent(format, (const uint8_t *)values[rank] + offset, count);
            if (own > agreed) agreed = own;
        }
        if (agreed == WS_NON_FINITE || ws_is_integer(format->type))
            ws_fold(out, values, format->ranks, first, count, format->type, format->op);
        else if (as_doubles)
            sum_as_doubles(format, out, values, offset, count);
        else
            zeroed += sum_in_lanes(format, out, values, offset, count, agreed);
    }
    return zeroed;
}
