/* On a routed network, rank 0 directs what all ranks do with later chunks: who sums each, and which
 * go alone to measure the path. Such a network's chunks have one block, so the directions travel in
 * the header's spare exponents, which every merge passes on. On a cabled fabric there are none. */
#pragma once

#include "congestion/ambient.h"
#include "reduce/balancer.h"
#include "reduce/window.h"

typedef struct {
    ws_window *window;
    ws_cwnd *cwnd;
    ws_balancer balancer;
    ws_ambient ambient;
} ws_directions;

void ws_directions_init(ws_directions *directions, ws_window *window, ws_cwnd *cwnd);
/* For each chunk that is about to be sent. A handshake's body has the choices of the first window.
 */
void ws_directions_add(ws_directions *directions, ws_chunk *chunk);
/* For each result, a handshake's too. */
void ws_directions_follow(ws_directions *directions, const ws_chunk *chunk,
                          const ws_header *result);
/* Learns from the result of a chunk of data. `rtt` is 0 if it is unknown. */
void ws_directions_learn(ws_directions *directions, const ws_chunk *chunk, ws_time rtt,
                         bool is_repair);
/* Whether the next chunk may go now. */
bool ws_directions_allow(ws_directions *directions);
/* The number of the server that is to sum this site's contributions, or -1 for a worker. */
int ws_directed_server(const ws_endpoint *endpoint, const ws_chunk *chunk);
