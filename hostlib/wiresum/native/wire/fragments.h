/* Puts together the records that span datagrams, in whatever order those come. */
#pragma once

#include "wire/packet.h"

/* The bytes of one record that a datagram has, or that a run of datagrams has. */
typedef struct {
    uint64_t first, last; /* The datagrams' counters. */
    bool has_start, has_end;
    size_t length;
} ws_extent;

typedef struct ws_fragment ws_fragment;

/* Adds to a list, which begins as NULL. If that completes a record, returns its length and writes
 * it to `record`, which has room for WS_MOST_RECORD_BYTES. Otherwise returns 0. */
size_t ws_fragments_add(ws_fragment **list, ws_extent extent, const uint8_t *bytes,
                        uint8_t *record);
/* Frees those that end before this counter. */
void ws_fragments_expire(ws_fragment **list, uint64_t counter);
