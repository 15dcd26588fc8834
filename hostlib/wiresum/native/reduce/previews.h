/* Lets a collective's messages start while its handshake still waits behind an earlier sum.
 *
 * Each rank multicasts a preview of such a collective, with its signature. Equal previews from all
 * prove that the handshake will succeed. A preview is sent once: if one is lost, or a rank sends
 * none, the messages just wait for the handshake. */
#pragma once

#include "reduce/collective.h"
#include "wire/endpoint.h"

/* So many collectives from the first pending one can have previews. */
#define WS_PREVIEW_SPAN 16

/* The previews of one collective. */
typedef struct {
    uint64_t number;
    ws_key signature;
    uint64_t imbalance; /* The sum of their digests. */
    ws_ranks senders;
    unsigned agreeing;
} ws_tally;

typedef struct {
    ws_endpoint *endpoint;
    ws_tally tallies[WS_PREVIEW_SPAN];
} ws_previews;

/* Sends those that are due for the collectives after `sending`, and sets their `is_previewed`.
 * `first` is the number of the first pending collective. */
void ws_previews_advance(ws_previews *previews, ws_collective *sending, uint64_t first);
void ws_previews_take(ws_previews *previews, const ws_header *preview, uint64_t first);
