/* Integers for translated programs. A wide one is an array of 64-bit limbs in two's complement,
 * least significant first. Functions that fill `out` return it, so that calls nest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Compiled once for each instruction set. The loader picks one for the processor. */
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#if __GNUC__ >= 12
#define VECTORIZED static __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORIZED static __attribute__((target_clones("avx2", "default")))
#endif
#else
#define VECTORIZED static
#endif

/* Before a loop whose arrays are either the same or disjoint. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Before a short loop, whose values can then stay in registers. */
#define UNROLLED _Pragma("GCC unroll 8")

INLINE uint64_t shift_left(uint64_t value, uint64_t by) { return by < 64 ? value << by : 0; }

INLINE uint64_t shift_right(uint64_t value, uint64_t by) { return by < 64 ? value >> by : 0; }

INLINE uint64_t shift_right_signed(uint64_t value, uint64_t by) {
    return (uint64_t)((int64_t)value >> (by < 64 ? by : 63));
}

INLINE uint64_t add_limbs(uint64_t a, uint64_t b, uint64_t *carry) {
    uint64_t partial = a + b, sum = partial + *carry;
    *carry = (partial < a) | (sum < partial);
    return sum;
}

INLINE uint64_t subtract_limbs(uint64_t a, uint64_t b, uint64_t *borrow) {
    uint64_t partial = a - b, difference = partial - *borrow;
    *borrow = (a < b) | (partial < *borrow);
    return difference;
}

/* Limb `index` of a value, extended upward for ever. */
INLINE uint64_t wide_limb(const uint64_t *value, size_t limbs, bool is_signed, uint64_t index) {
    if (index < limbs) return value[index];
    return is_signed ? shift_right_signed(value[limbs - 1], 63) : 0;
}

/* With `by` 0 this changes a value's number of limbs. */
INLINE uint64_t *wide_shift_right(uint64_t *out, size_t out_limbs, const uint64_t *value,
                                  size_t limbs, bool is_signed, uint64_t by) {
    for (size_t i = 0; i < out_limbs; i++)
        out[i] = wide_limb(value, limbs, is_signed, i + by / 64) >> by % 64 |
                 shift_left(wide_limb(value, limbs, is_signed, i + by / 64 + 1), 64 - by % 64);
    return out;
}

INLINE uint64_t *wide_shift_left(uint64_t *out, const uint64_t *value, size_t limbs, uint64_t by) {
    /* An index below zero wraps round to a huge one, whose limb is 0. */
    for (size_t i = 0; i < limbs; i++)
        out[i] =
            wide_limb(value, limbs, false, (uint64_t)i - by / 64) << by % 64 |
            shift_right(wide_limb(value, limbs, false, (uint64_t)i - by / 64 - 1), 64 - by % 64);
    return out;
}

/* `out` starts as zero. Works in halves of limbs, whose products fit one. */
static inline uint64_t *wide_multiply(uint64_t *out, const uint64_t *a, const uint64_t *b,
                                      size_t limbs) {
    for (size_t i = 0; i < 2 * limbs; i++) {
        uint64_t factor = (uint32_t)(a[i / 2] >> i % 2 * 32), carry = 0;
        for (size_t j = 0, k = i; k < 2 * limbs; j++, k++) {
            uint64_t old = (uint32_t)(out[k / 2] >> k % 2 * 32);
            uint64_t sum = factor * (uint32_t)(b[j / 2] >> j % 2 * 32) + old + carry;
            out[k / 2] ^= (old ^ (uint32_t)sum) << k % 2 * 32;
            carry = sum >> 32;
        }
    }
    return out;
}

INLINE bool wide_differ(const uint64_t *a, const uint64_t *b, size_t limbs) {
    uint64_t difference = 0;
    UNROLLED
    for (size_t i = 0; i < limbs; i++) difference |= a[i] ^ b[i];
    return difference != 0;
}

/* Negative, zero or positive, as a is below, equal to or above b. */
INLINE int wide_compare(const uint64_t *a, const uint64_t *b, size_t limbs, bool is_signed) {
    if (is_signed && (a[limbs - 1] ^ b[limbs - 1]) >> 63) return a[limbs - 1] >> 63 ? -1 : 1;
    for (size_t i = limbs; i-- > 0;)
        if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
    return 0;
}
