/* Merges what ranks send here: all the pieces of a chunk that this rank owns, or the sum so far of
 * a chunk that is going around the ring, or a site's contributions, or a domain's values for a
 * chunk that it leads. An owner also caches its results, for repair. */
#pragma once

#include "reduce/window.h"

typedef struct ws_merge ws_merge;
typedef struct ws_cached ws_cached;

typedef struct {
    ws_endpoint *endpoint;
    const ws_window *window;
    ws_merge *merges; /* Two windows. */
    unsigned open;    /* The merges that hold anything. */
    /* One window. The result of c + W replaces that of c, which every rank then has. */
    ws_cached *cache;
    uint8_t *cached_payloads;
    ws_packet result; /* The last one that was completed here. */
    _Alignas(max_align_t) uint8_t reduced[WS_MAX_PAYLOAD];
} ws_merger;

bool ws_merger_init(ws_merger *merger, const ws_window *window);
void ws_merger_free(ws_merger *merger);
/* If the packet completes its chunk, sends the result to the other ranks, and returns it. */
const ws_packet *ws_merger_add(ws_merger *merger, const ws_packet *packet);
/* Says that this rank has taken a result, wherever it was completed. A payload that `stays` in
 * place for a window more is not copied. */
void ws_merger_finish(ws_merger *merger, const ws_packet *result, bool stays);
/* Answers a request for a result from the cache, or else collects the contributions again. Returns
 * whether this rank must add its own. */
bool ws_merger_answer(ws_merger *merger, uint64_t sequence, unsigned asker);
