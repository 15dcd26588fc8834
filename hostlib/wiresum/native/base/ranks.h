/* Sets of small numbers: of ranks, and the shorter ones that fit a packet's header. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define WS_MAX_RANKS 2048
#define WS_ALL_PEERS WS_MAX_RANKS /* In place of a rank: every other one. */
#define WS_BITMAP_BITS 256

/* Member m is bit m % 64 of word m / 64. */
#define WS_DEFINE_SET(type, bits)                                                                  \
    typedef struct {                                                                               \
        uint64_t words[bits / 64];                                                                 \
    } type;                                                                                        \
    static inline bool type##_has(const type *set, unsigned member) {                              \
        return set->words[member / 64] >> member % 64 & 1;                                         \
    }                                                                                              \
    static inline void type##_add(type *set, unsigned member) {                                    \
        set->words[member / 64] |= UINT64_C(1) << member % 64;                                     \
    }                                                                                              \
    static inline void type##_join(type *set, const type *other) {                                 \
        for (int i = 0; i < bits / 64; i++) set->words[i] |= other->words[i];                      \
    }                                                                                              \
    static inline unsigned type##_common(const type *a, const type *b) {                           \
        unsigned count = 0;                                                                        \
        for (int i = 0; i < bits / 64; i++)                                                        \
            if (a->words[i] & b->words[i])                                                         \
                count += __builtin_popcountll(a->words[i] & b->words[i]);                          \
        return count;                                                                              \
    }                                                                                              \
    static inline unsigned type##_count(const type *set) { return type##_common(set, set); }

WS_DEFINE_SET(ws_ranks, WS_MAX_RANKS)
WS_DEFINE_SET(ws_bitmap, WS_BITMAP_BITS)

static inline ws_ranks ws_only_rank(unsigned rank) {
    ws_ranks set = {0};
    ws_ranks_add(&set, rank);
    return set;
}

static inline void ws_ranks_remove(ws_ranks *set, unsigned rank) {
    set->words[rank / 64] &= ~(UINT64_C(1) << rank % 64);
}
