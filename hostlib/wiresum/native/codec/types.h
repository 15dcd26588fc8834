/* Element types and operators. wiresum.common.elements numbers them alike. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    WS_BOOL,
    WS_INT8,
    WS_UINT8,
    WS_INT16,
    WS_UINT16,
    WS_INT32,
    WS_UINT32,
    WS_INT64,
    WS_UINT64,
    WS_FLOAT16,
    WS_BFLOAT16,
    WS_FLOAT32,
    WS_FLOAT64,
    WS_LONG_DOUBLE,
    WS_TYPE_COUNT,
} ws_type;

typedef enum { WS_SUM, WS_AVG, WS_MIN, WS_MAX, WS_PROD, WS_OPERATOR_COUNT } ws_operator;

static inline size_t ws_type_bytes(ws_type type) {
    static const uint8_t bytes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, sizeof(long double)};
    return bytes[type];
}

static inline bool ws_is_integer(ws_type type) { return type <= WS_UINT64; }

static inline uint32_t ws_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float ws_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The conversions select by masks, not branches, so that loops over them vectorise. */
static inline uint32_t ws_select(int condition, uint32_t if_so, uint32_t if_not) {
    uint32_t mask = -(uint32_t)condition;
    return (if_so & mask) | (if_not & ~mask);
}

static inline float ws_from_float16(uint16_t half) {
    uint32_t shifted = (uint32_t)(half & 0x7fff) << 13;
    uint32_t subnormal = ws_float_bits((float)(half & 0x3ff) * 0x1p-24f);
    uint32_t bits = ws_select(shifted < 0x00800000, subnormal, shifted + 0x38000000);
    bits = ws_select(shifted >= 0x0f800000, shifted | 0x7f800000, bits);
    return ws_bits_float(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t ws_to_float16(float value) {
    uint32_t size = ws_float_bits(value) & 0x7fffffff;
    uint32_t subnormal = ws_float_bits(ws_bits_float(size) + 0.5f) - 0x3f000000;
    uint32_t normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t half = ws_select(size < 0x38800000, subnormal, normal);
    half = ws_select(size >= 0x477ff000, ws_select(size > 0x7f800000, 0x7e00, 0x7c00), half);
    return half | (ws_float_bits(value) >> 16 & 0x8000);
}

static inline float ws_from_bfloat16(uint16_t half) { return ws_bits_float((uint32_t)half << 16); }

static inline uint16_t ws_to_bfloat16(float value) {
    uint32_t bits = ws_float_bits(value);
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return ws_select((bits & 0x7fffffff) > 0x7f800000, bits >> 16 | 0x40, rounded);
}
