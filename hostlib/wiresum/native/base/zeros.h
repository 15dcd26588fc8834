/* Finds out whether memory is all zeros. For dense data the first few bytes tell. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* `mask` has the bits of each 64-bit word that count. */
static inline bool ws_is_zero_under(const void *memory, size_t length, uint64_t mask) {
    const uint8_t *bytes = memory;
    uint64_t words[8], any = 0;
    for (; length >= sizeof words; length -= sizeof words, bytes += sizeof words) {
        memcpy(words, bytes, sizeof words);
        for (int i = 0; i < 8; i++) any |= words[i];
        if (any & mask) return false;
    }
    memset(words, 0, sizeof words);
    if (length) memcpy(words, bytes, length);
    for (int i = 0; i < 8; i++) any |= words[i];
    return !(any & mask);
}

static inline bool ws_is_zero(const void *memory, size_t length) {
    return ws_is_zero_under(memory, length, UINT64_MAX);
}
