/* Shares a job's chunks among the servers and the workers themselves, by what their links carry.
 *
 * Rank 0 chooses for all, a window ahead, and its choice travels with the exponents. It takes the
 * most that a link has lately carried for its capacity, and tries a little more on every link but
 * the one whose chunks wait longest. */
#pragma once

#include "wire/endpoint.h"

/* Any other choice is a server's number plus one. */
#define WS_ON_WORKERS 0
/* Which of a chunk's exponents holds it. A routed network's chunks have one block. */
#define WS_CHOICE 1

/* The workers together, or one server. */
typedef struct {
    double share;                   /* 0 while it is not in use. */
    double capacity;                /* In chunks a second, or 0 until it has been measured. */
    double trial;                   /* The part of that by which more is being tried. */
    unsigned results, timed;        /* In this round. */
    unsigned short_rounds, repairs; /* Each counts a run. */
    ws_time total_delay, failing_since;
    ws_time rests_until, last_rest;
} ws_option;

/* Zero it, and fill in the first member. */
typedef struct {
    const ws_endpoint *endpoint;
    ws_option options[1 + WS_MAX_SERVERS];
    uint64_t servers; /* Those with a share. */
    uint64_t chosen;  /* After the last chunk that it has chosen for. */
    ws_time result_at;
    struct {
        uint64_t first; /* Earlier chunks were chosen under other shares. */
        unsigned results;
        ws_time busy;
    } round;
} ws_balancer;

/* On any rank but 0 it gives WS_ON_WORKERS, which merging ignores. */
uint8_t ws_balancer_choose(ws_balancer *balancer, uint64_t sequence);
void ws_balancer_take_result(ws_balancer *balancer, uint64_t sequence, uint8_t choice,
                             ws_time delay, bool is_repair);
