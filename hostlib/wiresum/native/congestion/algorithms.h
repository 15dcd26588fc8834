/* The algorithms that move a congestion window. To add one:
 *
 * 1. Write its ws_algorithm in a file of its own. reno.c is the shortest example.
 * 2. Here, add its state to the union, and its name to the end of WS_ALGORITHMS.
 * 3. Give users a name for it, in RULES of wiresum/common/congestion.py. */
#pragma once

#include "congestion/give_way.h"

typedef struct {
    double alpha;         /* A moving average of the share of packets that are marked. */
    unsigned calm_rounds; /* A run of rounds with no mark or loss. */
    struct {
        unsigned length, delivered, marked, lost;
        ws_time shortest_rtt;
    } round;
    ws_delay_bound delay_bound;
    ws_give_way give_way;
} ws_dctcp;

typedef struct {
    double overflowed_at;   /* The size before the last cut for loss. */
    double recent_rtt;      /* A maximum that fades. */
    double rate, free_rate; /* In packets a nanosecond: now, and with no competitor's queue. */
    struct {
        double size, rtt, ambient;
    } measured; /* As they were at the last measurement of the ambient round-trip time. */
    struct {
        unsigned delivered, timed, lost;
        ws_time total_rtt;
    } round;
} ws_fair_share;

/* One for each flow. It starts as zeros. */
typedef union {
    ws_dctcp dctcp;
    ws_fair_share fair_share;
    unsigned reno_recovering; /* Packets still in flight that were sent before the last cut. */
} ws_algorithm_state;

typedef struct {
    ws_time rtt; /* 0 if it is unknown. */
    bool marked;
    double gain; /* MLCC's. It multiplies an increase, and divides a cut for marks. */
    ws_time now;
} ws_delivery;

typedef struct {
    /* For each packet that has arrived. The caller then brings the size within its limits. */
    void (*delivered)(ws_cwnd *cwnd, ws_algorithm_state *state, ws_delivery delivery);
    /* For each packet that was lost. It must itself leave a size of WS_SMALLEST_WINDOW or more. */
    void (*lost)(ws_cwnd *cwnd, ws_algorithm_state *state);
    /* Optional. MLCC calls it at the start of a training step. */
    void (*give_way)(ws_cwnd *cwnd, ws_algorithm_state *state);
} ws_algorithm;

/* Python chooses one by its position in this list. */
#define WS_ALGORITHMS(EACH) EACH(ws_dctcp_algorithm), EACH(ws_reno_algorithm)
extern const ws_algorithm WS_ALGORITHMS();
/* It takes DCTCP's place for sums on a routed network. */
extern const ws_algorithm ws_fair_share_algorithm;
