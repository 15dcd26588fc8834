/* A fuzzer's input as a stream of choices. It reads as zeros after its end. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static const uint8_t *input, *input_end;

static unsigned take_byte(void) { return input < input_end ? *input++ : 0; }

static unsigned take_word(void) {
    unsigned high = take_byte();
    return high << 8 | take_byte();
}

/* Overwrites a few bytes, mostly among the first `header` ones. */
static void patch(uint8_t *bytes, size_t length, size_t header) {
    for (unsigned patches = take_byte() % 8; patches && length; patches--) {
        unsigned place = take_byte();
        bytes[(place < header ? place : take_word()) % length] = take_byte();
    }
}
