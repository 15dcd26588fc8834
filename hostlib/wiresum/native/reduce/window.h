/* The chunks that this rank has sent, and which of their results are missing.
 *
 * A job has one sequence of chunks, across its collectives. A rank sends chunk c + W only once it
 * has the result of c. So the result of c + W proves that every rank has that of c, and a chunk is
 * kept until then: for two windows. */
#pragma once

#include "congestion/loss_timer.h"
#include "reduce/collective.h"

/* What a chunk's owner has to do with it. See homes.h. */
typedef enum {
    WS_OWNER_BY_TURN,
    WS_OWNER_KEEPS, /* No other domain needs the result. */
    WS_OWNER_HOLDS, /* It is zero in every other domain. */
} ws_owner_role;

/* This rank's part in one chunk. */
typedef struct {
    ws_packet contribution;    /* It has no payload if that went straight to the chunk's leader. */
    ws_collective *collective; /* Valid only until the result has come. */
    bool is_handshake;
    ws_owner_role role;
    uint64_t ordinal, index;          /* Among the data chunks: as sent, and in the tensor. */
    uint8_t exponents[WS_MAX_BLOCKS]; /* As agreed for this chunk. */
} ws_chunk;

typedef struct {
    ws_endpoint *endpoint;
    ws_loss_timer loss;
    ws_chunk *chunks;                    /* Two windows. */
    uint8_t *datagrams;                  /* Two windows, end to end as they are sent. */
    uint8_t (*exponents)[WS_MAX_BLOCKS]; /* For the next chunk at each position in the window. */
    unsigned in_repair;                  /* Chunks in flight whose results have been asked for. */
    uint64_t frontier;                   /* After the last chunk with a result. */
    uint64_t suspected; /* Data chunks before this have a time at which they are overdue. */
    bool is_tail_lost;  /* The result at the frontier came by repair. */
} ws_window;

static inline unsigned ws_owner(const ws_endpoint *endpoint, uint64_t sequence) {
    return ws_leader(&endpoint->domains, sequence % endpoint->domains.count, sequence);
}

static inline unsigned ws_own_leader(const ws_endpoint *endpoint, uint64_t sequence) {
    return ws_leader(&endpoint->domains, endpoint->domains.own.domain, sequence);
}

/* On a routed network, the rank that adds up this site's contributions, unless a server does. */
static inline unsigned ws_site_summer(const ws_endpoint *endpoint, uint64_t sequence) {
    const ws_routes *routes = &endpoint->routes;
    unsigned count = endpoint->domains.count, domain = sequence % count;
    if (!ws_bitmap_has(&routes->own_site, domain))
        domain = ws_delegate(routes, ws_own_site(routes), sequence / count, domain);
    return ws_leader(&endpoint->domains, domain, sequence);
}

/* Where a chunk lies in an array of one window. */
static inline size_t ws_position(const ws_window *window, uint64_t sequence) {
    return sequence & (window->loss.span - 1);
}

/* Where a chunk lies in an array of two windows. */
static inline size_t ws_place(const ws_window *window, uint64_t sequence) {
    return sequence & (2 * window->loss.span - 1);
}

static inline ws_chunk *ws_chunk_at(const ws_window *window, uint64_t sequence) {
    return &window->chunks[ws_place(window, sequence)];
}

static inline uint8_t *ws_agreed_exponents(const ws_window *window, uint64_t sequence) {
    return window->exponents[ws_position(window, sequence)];
}

/* Room for two windows of datagrams, or NULL. */
uint8_t *ws_datagrams_new(const ws_window *window);
void ws_datagrams_free(const ws_window *window, uint8_t *datagrams);
uint8_t *ws_payload_in(const ws_window *window, uint8_t *datagrams, uint64_t sequence);

/* Free it even if this fails. */
bool ws_window_init(ws_window *window, ws_endpoint *endpoint);
void ws_window_free(ws_window *window);
/* Starts the next chunk. The caller fills in its contribution's kind, length and payload. */
ws_chunk *ws_window_add(ws_window *window, ws_collective *collective);
void ws_window_take_result(ws_window *window, const ws_header *result);
