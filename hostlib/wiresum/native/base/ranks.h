/* A set of ranks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define WS_MAX_RANKS 256
#define WS_ALL_PEERS WS_MAX_RANKS /* In place of a rank: every other one. */

typedef struct {
    uint64_t words[4]; /* Rank r is bit r % 64 of word r / 64. */
} ws_ranks;

static inline bool ws_ranks_has(const ws_ranks *set, unsigned rank) {
    return set->words[rank / 64] >> rank % 64 & 1;
}

static inline void ws_ranks_add(ws_ranks *set, unsigned rank) {
    set->words[rank / 64] |= UINT64_C(1) << rank % 64;
}

static inline ws_ranks ws_only_rank(unsigned rank) {
    ws_ranks set = {0};
    ws_ranks_add(&set, rank);
    return set;
}

static inline void ws_ranks_remove(ws_ranks *set, unsigned rank) {
    set->words[rank / 64] &= ~(UINT64_C(1) << rank % 64);
}

static inline void ws_ranks_join(ws_ranks *set, const ws_ranks *other) {
    for (int i = 0; i < 4; i++) set->words[i] |= other->words[i];
}

static inline unsigned ws_ranks_common(const ws_ranks *a, const ws_ranks *b) {
    unsigned count = 0;
    for (int i = 0; i < 4; i++)
        if (a->words[i] & b->words[i]) count += __builtin_popcountll(a->words[i] & b->words[i]);
    return count;
}

static inline unsigned ws_ranks_count(const ws_ranks *set) { return ws_ranks_common(set, set); }
