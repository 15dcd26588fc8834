/* Turns a block of values into the integers that switches add, and back. See docs/numbers.md. */
#pragma once

#include "types.h"

#define WS_BLOCK_VALUES 352
/* An exponent is that of float32, with its bias, so this one means NaN or infinity. */
#define WS_NON_FINITE 255

typedef struct {
    ws_type type; /* A 32-bit integer, or a float of up to 32 bits. */
    ws_operator op;
    unsigned ranks;
} ws_format;

/* The exponent of the largest magnitude; 0 for integers. */
uint8_t ws_block_exponent(const ws_format *format, const void *values, size_t count);

/* Fills a whole block of lanes, with zeros after `count`. */
void ws_block_encode(const ws_format *format, uint8_t *lanes, const void *values, size_t count,
                     uint8_t exponent);
void ws_block_decode(const ws_format *format, void *values, const uint8_t *lanes, size_t count,
                     uint8_t exponent);
void ws_lanes_add(uint8_t *sum, const uint8_t *lanes, size_t bytes);

/* From every rank's own values, gives finite blocks the bits that a switch's sum would have,
 * and other blocks those of IEEE addition. */
void ws_blocks_reduce(const ws_format *format, void *out, const void *const *values, size_t count);
