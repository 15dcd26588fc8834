/* The transport between the sessions that share memory on one host.
 *
 * Each ordered pair of them has a ring, with one writer and one reader, so there is no lock for a
 * dead rank to hold. A full ring refuses datagrams, as a full socket does. A session that is about
 * to sleep says so, and only then does a writer ring its doorbell. */
#pragma once

#include <stdbool.h>

#include "io/demux.h"

#define WS_MOST_SEATS 16

/* The descriptors stay the session's. A seat is a session's position among those that share. */
typedef struct {
    int memory; /* Zeros at first. Its size, which must be sealed, decides that of the rings. */
    unsigned seats, own_seat;
    int doorbells[WS_MOST_SEATS]; /* Non-blocking eventfds, by seat. */
} ws_shared_memory;

typedef struct ws_rings ws_rings;

/* NULL sets errno. */
ws_rings *ws_rings_map(const ws_shared_memory *shared);
void ws_rings_free(ws_rings *rings);

/* The full datagrams that one ring holds. */
unsigned ws_rings_capacity(const ws_rings *rings, unsigned blocks);
/* Room for a datagram, which the reader sees after the next flush. NULL if the ring is full. */
uint8_t *ws_rings_reserve(ws_rings *rings, unsigned seat, size_t length);
void ws_rings_flush(ws_rings *rings);

/* Hands over a batch from each ring, in place. */
void ws_rings_deliver(ws_rings *rings, ws_datagram_handler *handler, void *context);
bool ws_rings_have_news(const ws_rings *rings);
/* Asks for the doorbell. Returns false instead if a datagram is waiting already. */
bool ws_rings_may_sleep(ws_rings *rings);
void ws_rings_stay_awake(ws_rings *rings);
