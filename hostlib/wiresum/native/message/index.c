#include "message/index.h"

#include <stdlib.h>

#define LONGEST_MEAN_CHAIN 2

static size_t place_of(const ws_index *index, ws_key key) {
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = key.words[0] * golden + key.words[1];
    return ((mixed ^ mixed >> 32) * golden >> 32) & index->mask;
}

static ws_message **bucket_at(const ws_index *index, size_t place) {
    return index->buckets ? &index->buckets[place] : (ws_message **)&index->only_bucket;
}

ws_message *ws_index_find(const ws_index *index, ws_key key) {
    ws_message *message = *bucket_at(index, place_of(index, key));
    while (message && memcmp(&message->key, &key, sizeof key)) message = message->same_bucket;
    return message;
}

static void insert(ws_index *index, ws_message *message) {
    ws_message **bucket = bucket_at(index, place_of(index, message->key));
    message->same_bucket = *bucket;
    *bucket = message;
    index->count++;
}

static void grow(ws_index *index) {
    ws_index larger = {.mask = 4 * index->mask + 3};
    if (!(larger.buckets = calloc(larger.mask + 1, sizeof *larger.buckets))) return;
    WS_EACH_INDEXED (index, message) insert(&larger, message);
    free(index->buckets);
    *index = larger;
}

void ws_index_add(ws_index *index, ws_message *message) {
    if (index->count > LONGEST_MEAN_CHAIN * (index->mask + 1)) grow(index);
    insert(index, message);
}

void ws_index_remove(ws_index *index, ws_message *message) {
    ws_message **link = bucket_at(index, place_of(index, message->key));
    while (*link != message) link = &(*link)->same_bucket;
    *link = message->same_bucket;
    if (--index->count) return;
    free(index->buckets);
    *index = (ws_index){0};
}

ws_message *ws_index_next(const ws_index *index, const ws_message *previous) {
    if (previous && previous->same_bucket) return previous->same_bucket;
    size_t place = previous ? place_of(index, previous->key) + 1 : 0;
    for (; place <= index->mask; place++)
        if (*bucket_at(index, place)) return *bucket_at(index, place);
    return NULL;
}
