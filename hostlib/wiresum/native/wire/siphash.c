#include "wire/siphash.h"

#include <endian.h>
#include <string.h>

static uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return le64toh(word);
}

static uint64_t rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static inline void half_round(uint64_t *a, uint64_t *b, uint64_t *c, uint64_t *d, int b_bits,
                              int d_bits) {
    *a += *b;
    *c += *d;
    *b = rotated(*b, b_bits) ^ *a;
    *d = rotated(*d, d_bits) ^ *c;
    *a = rotated(*a, 32);
}

static inline void mix(uint64_t v[4], int rounds) {
    for (int i = 0; i < rounds; i++) {
        half_round(&v[0], &v[1], &v[2], &v[3], 13, 16);
        half_round(&v[2], &v[1], &v[0], &v[3], 17, 21);
    }
}

uint64_t ws_siphash(const uint8_t key[WS_SIPHASH_KEY_BYTES], const uint8_t *message, size_t count) {
    uint64_t low = load_word(key), high = load_word(key + 8);
    uint64_t v[4] = {low ^ UINT64_C(0x736f6d6570736575), high ^ UINT64_C(0x646f72616e646f6d),
                     low ^ UINT64_C(0x6c7967656e657261), high ^ UINT64_C(0x7465646279746573)};
    for (size_t i = 0; i <= count; i++) {
        uint64_t word = i < count ? load_word(message + 8 * i) : (uint64_t)(8 * count) << 56;
        v[3] ^= word;
        mix(v, 2);
        v[0] ^= word;
    }
    v[2] ^= 0xff;
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
