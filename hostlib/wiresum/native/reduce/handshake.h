/* A collective's first chunk, in which the ranks agree on it.
 *
 * Each rank sends its signature, its votes, a sample of its zeros, its offer of a plan and a body.
 * The chunk's owner compares them, and replies to all. The body is the whole tensor where that
 * fits, and otherwise the exponents of the first window of chunks.
 *
 * In a small job each rank multicasts its handshake instead, and works out the reply for itself.
 * That saves a crossing of the network, but the packets grow with the square of the job's size. */
#pragma once

#include "reduce/balancer.h"
#include "reduce/window.h"

#define WS_MOST_RANKS_FOR_MULTICAST_HANDSHAKE 4

static inline bool ws_handshake_is_multicast(const ws_endpoint *endpoint) {
    return endpoint->config.size <= WS_MOST_RANKS_FOR_MULTICAST_HANDSHAKE;
}

void ws_handshake_fill(const ws_endpoint *endpoint, ws_balancer *balancer, ws_chunk *chunk,
                       uint8_t *payload);
/* Writes the reply to one handshake from each rank, and returns its length. */
size_t ws_handshake_reply(const ws_endpoint *endpoint, const ws_collective *collective,
                          const ws_packet *handshakes, uint8_t *reply);
/* False if the reply is malformed. */
bool ws_handshake_accept(ws_window *window, ws_collective *collective, const ws_packet *reply);
