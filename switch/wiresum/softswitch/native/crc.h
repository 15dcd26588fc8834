/* CRCs of up to 32 bits for translated programs. translate/crc.py works out the constants. */
#pragma once

#include <endian.h>

#include "wide.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

/* tables[k][b] is the remainder of byte b and k zero bytes. */
static inline uint32_t crc(const uint32_t tables[8][256], uint32_t remainder, const uint8_t *data,
                           size_t length) {
    for (; length >= 8; data += 8, length -= 8) {
        uint64_t word;
        memcpy(&word, data, 8);
        word = le64toh(word);
        /* The upper half does not wait for the previous round. */
        uint32_t low = (uint32_t)word ^ remainder;
        remainder = tables[3][word >> 32 & 255] ^ tables[2][word >> 40 & 255] ^
                    tables[1][word >> 48 & 255] ^ tables[0][word >> 56];
        remainder ^= (tables[7][low & 255] ^ tables[6][low >> 8 & 255]) ^
                     (tables[5][low >> 16 & 255] ^ tables[4][low >> 24]);
    }
    for (size_t i = 0; i < length; i++)
        remainder = remainder >> 8 ^ tables[0][(remainder ^ data[i]) & 255];
    return remainder;
}

#ifdef __x86_64__
/* As assembly, so that it inlines into code that is compiled for every processor. */
INLINE __m128i carryless_multiply(__m128i a, uint64_t b) {
    __asm__ volatile("pclmulqdq $0, %1, %0" : "+x"(a) : "x"(_mm_cvtsi64_si128(b)));
    return a;
}
#endif

/* The same for a length that is known in advance. Each word has a factor that moves it to the end,
 * so none waits for another, and Barrett's method reduces their sum. `factors` has the polynomial,
 * its reciprocal, the CRC of zeros, and then those of the words. */
INLINE uint32_t fixed_crc(const uint32_t tables[8][256], const uint64_t *factors,
                          uint32_t remainder, const uint8_t *data, size_t length) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("pclmul")) {
        __m128i sum = _mm_setzero_si128();
        UNROLLED
        for (size_t at = 0; at < length; at += 8) {
            size_t count = length - at < 8 ? length - at : 8;
            uint64_t word = be64toh(load_bytes(data + at, count));
            sum ^= carryless_multiply(_mm_cvtsi64_si128(word), factors[3 + at / 8]);
        }
        sum ^= carryless_multiply(carryless_multiply(sum, factors[1]), factors[0]);
        return _mm_cvtsi128_si32(_mm_srli_si128(sum, 8)) ^ factors[2];
    }
#endif
    (void)factors;
    return crc(tables, remainder, data, length);
}
