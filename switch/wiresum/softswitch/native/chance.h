/* SplitMix64, so that the same seed gives the same faults everywhere. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t chance_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* In [0, 1). */
static inline double chance_fraction(uint64_t *state) {
    return (double)(chance_bits(state) >> 11) * 0x1p-53;
}

static inline bool chance_happens(uint64_t *state, double probability) {
    return probability > 0 && chance_fraction(state) < probability;
}
