#include "table.h"

#include <stdlib.h>
#include <string.h>

static Entry *new_entry(TableShape shape) {
    return calloc(1, sizeof(Entry) + shape.key_words * sizeof(WordMatch) +
                         shape.argument_words * sizeof(uint64_t));
}

bool table_init(Table *table, TableShape shape) {
    *table =
        (Table){.shape = shape, .buckets = calloc(1, sizeof(Entry *)), .on_miss = new_entry(shape)};
    return table->buckets && table->on_miss;
}

void table_free(Table *table) {
    for (size_t i = 0; table->buckets && i <= table->bucket_mask; i++)
        while (table->buckets[i]) table_remove(table, table->buckets[i]);
    free(table->buckets);
    free(table->on_miss);
}

static Entry **bucket_of(const Table *table, const WordMatch *match, uint32_t priority) {
    uint64_t hash = priority;
    for (size_t i = 0; i < table->shape.key_words; i++) hash = hash_word(hash, match[i].low);
    return &table->buckets[hash & table->bucket_mask];
}

/* Among equal priorities the older entry stays first. */
static void link_entry(Table *table, Entry *entry) {
    Entry **link = bucket_of(table, entry->match, entry->priority);
    while (*link && (*link)->priority >= entry->priority) link = &(*link)->next;
    entry->next = *link;
    *link = entry;
}

static bool double_buckets(Table *table) {
    size_t old_count = table->bucket_mask + 1;
    Entry **old = table->buckets, **buckets = calloc(2 * old_count, sizeof(Entry *));
    if (!buckets) return false;
    table->buckets = buckets;
    table->bucket_mask = 2 * old_count - 1;
    for (size_t i = 0; i < old_count; i++)
        for (Entry *entry = old[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(table, entry);
        }
    free(old);
    return true;
}

static Level **level_link(Table *table, uint32_t priority) {
    Level **link = &table->levels;
    while (*link && (*link)->priority > priority) link = &(*link)->next;
    return link;
}

static bool join_level(Table *table, const WordMatch *match, uint32_t priority) {
    Level **link = level_link(table, priority);
    if (!*link || (*link)->priority != priority) {
        Level *level = malloc(sizeof(Level) + table->shape.key_words * sizeof(uint64_t));
        if (!level) return false;
        *level = (Level){.next = *link, .priority = priority};
        for (size_t i = 0; i < table->shape.key_words; i++) level->mask[i] = match[i].mask;
        *link = level;
    }
    (*link)->entries++;
    return true;
}

static void leave_level(Table *table, uint32_t priority) {
    Level **link = level_link(table, priority), *level = *link;
    if (--level->entries == 0) {
        *link = level->next;
        free(level);
    }
}

Entry *table_find(const Table *table, const WordMatch *match, uint32_t priority) {
    size_t match_bytes = table->shape.key_words * sizeof(WordMatch);
    Entry *entry = *bucket_of(table, match, priority);
    while (entry && (entry->priority != priority || memcmp(entry->match, match, match_bytes)))
        entry = entry->next;
    return entry;
}

Entry *table_put(Table *table, const WordMatch *match, uint32_t priority) {
    Entry *entry = table_find(table, match, priority);
    if (entry) return entry;
    bool hashed = table->shape.hashed;
    if (hashed && 4 * table->size > table->bucket_mask && !double_buckets(table)) return NULL;
    entry = new_entry(table->shape);
    if (!entry || (hashed && !join_level(table, match, priority))) {
        free(entry);
        return NULL;
    }
    entry->priority = priority;
    memcpy(entry->match, match, table->shape.key_words * sizeof(WordMatch));
    link_entry(table, entry);
    table->size++;
    return entry;
}

void table_remove(Table *table, Entry *entry) {
    Entry **link = bucket_of(table, entry->match, entry->priority);
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    if (table->shape.hashed) leave_level(table, entry->priority);
    table->size--;
    free(entry);
}
