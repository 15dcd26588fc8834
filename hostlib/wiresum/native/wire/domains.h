/* Which of a job's ranks share memory. Those that do form a domain, which the network sees as one
 * sender and one receiver. A rank that shares with nobody is a domain of one. */
#pragma once

#include "wire/packet.h"

#define WS_MAX_LOCAL_RANKS 16

typedef struct {
    unsigned count;
    unsigned turns; /* The size of the largest. */
    /* A turn has two to this many chunks, which their leader sends in a burst. */
    unsigned turn_bits;
    bool are_in_order; /* Whether each is a run of consecutive ranks. */
    ws_bitmap all;
    ws_address own;
    unsigned own_size;
    ws_address *addresses;               /* By rank. */
    uint16_t *members;                   /* The ranks, in order of their addresses. */
    uint16_t starts[WS_BITMAP_BITS + 1]; /* Where each domain begins in `members`. */
} ws_domains;

/* `numbers` has each rank's domain, or is NULL if no ranks share one. False if they are not
 * numbered in order of their first ranks, or are too large. Free it even if this fails. */
bool ws_domains_init(ws_domains *domains, const uint8_t *numbers, unsigned size, unsigned rank,
                     unsigned blocks);
void ws_domains_free(ws_domains *domains);

/* Local ranks wrap around, so one number names a rank in every domain. */
static inline unsigned ws_rank_at(const ws_domains *domains, ws_address address) {
    unsigned start = domains->starts[address.domain];
    unsigned size = domains->starts[address.domain + 1] - start;
    return domains->members[start + (address.local < size ? address.local : address.local % size)];
}

static inline uint8_t ws_turn(const ws_domains *domains, uint64_t sequence) {
    return domains->turns > 1 ? (sequence >> domains->turn_bits) % domains->turns : 0;
}

/* The rank that sends and receives this chunk for a domain. */
static inline unsigned ws_leader(const ws_domains *domains, unsigned domain, uint64_t sequence) {
    return ws_rank_at(domains, (ws_address){domain, ws_turn(domains, sequence)});
}

static inline bool ws_is_local(const ws_domains *domains, unsigned rank) {
    return domains->addresses[rank].domain == domains->own.domain;
}
