#include "wire/check.h"

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#include "base/vector.h"

#ifdef __x86_64__
#include <wmmintrin.h>
#endif

/* Polynomials are reflected: the lowest bit is the highest power of x. */
#define POLYNOMIAL 0xedb88320
#define KEPT_WEIGHTS 2112 /* The lanes of a jumbo packet. */

static uint32_t crc_tables[4][256];
static _Alignas(64) uint32_t weights[KEPT_WEIGHTS];

static uint32_t times_x(uint32_t remainder, int times) {
    while (times--) remainder = remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0);
    return remainder;
}

/* Odd weights mean that damage to any one lane changes the sum. */
static uint32_t weight(uint32_t position) {
    uint32_t step = (position + 1) * 0x9e3779b1;
    return (step ^ step >> 15) | 1;
}

__attribute__((constructor)) static void fill_tables(void) {
    for (int table = 0; table < 4; table++)
        for (int byte = 0; byte < 256; byte++)
            crc_tables[table][byte] = times_x(byte, 8 * (table + 1));
    for (int i = 0; i < KEPT_WEIGHTS; i++) weights[i] = weight(i);
}

static uint32_t crc_by_tables(const uint8_t *bytes) {
    uint32_t crc = UINT32_MAX;
    for (int i = 0; i < WS_CRC_BYTES / 4; i++) {
        crc ^= le32toh(((const ws_lane *)bytes)[i]);
        crc = crc_tables[3][crc & 255] ^ crc_tables[2][crc >> 8 & 255] ^
              crc_tables[1][crc >> 16 & 255] ^ crc_tables[0][crc >> 24];
    }
    return ~crc;
}

#ifdef __x86_64__
#define WHOLE_WORDS (WS_CRC_BYTES / 8)
#define RECIPROCAL 0xb4e5b025f7011641 /* x^95 divided by the polynomial */

/* What each word must be multiplied by to stand at the end of the header. */
static uint64_t factors[WHOLE_WORDS];
static bool can_multiply;

__attribute__((constructor)) static void fill_factors(void) {
    __builtin_cpu_init();
    can_multiply = __builtin_cpu_supports("pclmul");
    for (int i = 0; i < WHOLE_WORDS; i++) factors[i] = times_x(1, 8 * (WS_CRC_BYTES - 8 * i - 8));
}

__attribute__((target("pclmul"))) static inline __m128i multiply(__m128i a, uint64_t b) {
    return _mm_clmulepi64_si128(a, _mm_cvtsi64_si128(b), 0);
}

/* No product waits for another, as each round of the tables does. Barrett's method then reduces
 * their sum of 96 bits. */
__attribute__((target("pclmul"))) static uint32_t crc_by_multiplying(const uint8_t *bytes) {
    __m128i sum = _mm_cvtsi64_si128((uint64_t)((const ws_lane *)bytes)[2 * WHOLE_WORDS] << 32);
    for (int i = 0; i < WHOLE_WORDS; i++) {
        uint64_t word;
        memcpy(&word, bytes + 8 * i, sizeof word);
        sum ^= multiply(_mm_cvtsi64_si128(i ? word : word ^ UINT32_MAX), factors[i]);
    }
    sum ^= multiply(multiply(sum, RECIPROCAL), (uint64_t)POLYNOMIAL << 1 | 1);
    return ~_mm_cvtsi128_si32(_mm_srli_si128(sum, 8));
}
#endif

uint32_t ws_header_crc(const uint8_t bytes[WS_CRC_BYTES]) {
#ifdef __x86_64__
    if (can_multiply) return crc_by_multiplying(bytes);
#endif
    return crc_by_tables(bytes);
}

WS_VECTORISED uint32_t ws_weighted_sum(const uint8_t *bytes, size_t count) {
    const ws_lane *lanes = (const ws_lane *)bytes;
    size_t kept = count < KEPT_WEIGHTS ? count : KEPT_WEIGHTS;
    uint32_t sum = 0;
    for (size_t i = 0; i < kept; i++) sum += be32toh(lanes[i]) * weights[i];
    for (size_t i = kept; i < count; i++) sum += be32toh(lanes[i]) * weight(i);
    return sum;
}
