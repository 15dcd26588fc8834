/* Shares a job's chunks among the servers and the workers themselves, by what their links carry.
 *
 * Rank 0 chooses for all, a window ahead, and its choice travels with the exponents. A link that is
 * given too much grows a queue, so the shares move until every choice takes equally long. */
#pragma once

#include "wire/endpoint.h"

/* Any other choice is a server's number plus one. */
#define WS_ON_WORKERS 0
/* Which of a chunk's exponents holds it. A routed network's chunks have one block. */
#define WS_CHOICE 1

typedef struct {
    double share; /* 0 while it is not in use. */
    double step;  /* By how much the share last changed. Its sign says which way. */
    unsigned results, repairs_in_a_row;
    ws_time total_delay;
    ws_time rests_until, last_rest;
} ws_option;

/* Zero it, and fill in the first member. */
typedef struct {
    const ws_endpoint *endpoint;
    ws_option options[1 + WS_MAX_SERVERS];
    uint64_t servers; /* Those with a share. */
    uint64_t chosen;  /* After the last chunk that it has chosen for. */
    uint64_t first;   /* Earlier chunks were chosen under other shares. */
    unsigned results; /* In this round. */
} ws_balancer;

/* On any rank but 0 it gives WS_ON_WORKERS, which merging ignores. */
uint8_t ws_balancer_choose(ws_balancer *balancer, uint64_t sequence);
void ws_balancer_take_result(ws_balancer *balancer, uint64_t sequence, uint8_t choice,
                             ws_time delay, bool is_repair);
