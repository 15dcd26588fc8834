/* Match-action tables. A key is a row of 64-bit words, and matches an entry if in every word
 * low <= (key & mask) <= high. That one test covers every kind of match. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t packets, bytes;
} Count;

typedef struct {
    uint64_t mask, low, high;
} WordMatch;

typedef struct {
    uint32_t key_words;
    uint32_t argument_words;
    bool hashed; /* low equals high, and the priority determines the mask: exact and LPM */
} TableShape;

typedef struct Entry {
    struct Entry *next;
    Count count;
    uint32_t priority;
    uint32_t action;
    WordMatch match[]; /* followed by the action's arguments */
} Entry;

/* The entries of a hashed table that have one prefix length. */
typedef struct Level {
    struct Level *next;
    size_t entries;
    uint32_t priority;
    uint64_t mask[];
} Level;

typedef struct {
    TableShape shape;
    Entry **buckets; /* a table that is not hashed has one, in order of falling priority */
    size_t bucket_mask;
    size_t size;
    Level *levels; /* in order of falling priority */
    Entry *on_miss;
} Table;

/* These return false or NULL if memory is short. table_free accepts a half-made table. */
bool table_init(Table *table, TableShape shape);
void table_free(Table *table);
/* Returns the entry with this match and priority, which is added if there is none. */
Entry *table_put(Table *table, const WordMatch *match, uint32_t priority);

Entry *table_find(const Table *table, const WordMatch *match, uint32_t priority);
void table_remove(Table *table, Entry *entry);

static inline void count_packet(Count *count, size_t bytes) {
    count->packets++;
    count->bytes += bytes;
}

static inline uint64_t *entry_arguments(Entry *entry, size_t key_words) {
    return (uint64_t *)(entry->match + key_words);
}

/* A product's high bytes depend on the whole word, so they become the low ones. */
static inline uint64_t hash_word(uint64_t hash, uint64_t word) {
    return __builtin_bswap64((hash ^ word) * 0x9e3779b97f4a7c15u);
}

/* The lookups are inline, so that each is compiled for its table's `key_words`. */
static inline bool entry_matches(const Entry *entry, const uint64_t *key, size_t key_words) {
    for (size_t i = 0; i < key_words; i++) {
        uint64_t word = key[i] & entry->match[i].mask;
        if (word < entry->match[i].low || word > entry->match[i].high) return false;
    }
    return true;
}

__attribute__((always_inline)) static inline Entry *
lookup_hashed(const Table *table, const uint64_t *key, size_t key_words) {
    for (const Level *level = table->levels; level; level = level->next) {
        uint64_t hash = level->priority;
        for (size_t i = 0; i < key_words; i++) hash = hash_word(hash, key[i] & level->mask[i]);
        Entry *entry = table->buckets[hash & table->bucket_mask];
        for (; entry; entry = entry->next)
            if (entry->priority == level->priority && entry_matches(entry, key, key_words))
                return entry;
    }
    return NULL;
}

static inline Entry *lookup_in_order(const Table *table, const uint64_t *key, size_t key_words) {
    Entry *entry = table->buckets[0];
    while (entry && !entry_matches(entry, key, key_words)) entry = entry->next;
    return entry;
}
