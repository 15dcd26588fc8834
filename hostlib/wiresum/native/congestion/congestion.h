/* Decides how many packets a flow may have in flight. docs/congestion.md gives the rules, and
 * algorithms.h says how to add an algorithm. */
#pragma once

#include "congestion/algorithms.h"
#include "congestion/mlcc.h"
#include "congestion/scatter_pace.h"

typedef struct {
    unsigned algorithm;                /* A position in WS_ALGORITHMS. */
    double gain_at_start, gain_at_end; /* As in ws_mlcc. */
} ws_congestion_rule;

/* What all the flows of one rank share. */
typedef struct {
    const ws_algorithm *algorithm;
    ws_mlcc mlcc;
    ws_scatter_pace scatter_pace;
    unsigned capacity; /* The packets that the transport can hold, or 0 if it has no limit. */
    unsigned in_flight;
} ws_congestion_manager;

/* One flow's control. */
typedef struct {
    ws_congestion_manager *manager;
    const ws_algorithm *algorithm;
    ws_cwnd cwnd;
    ws_algorithm_state state;
    uint64_t gave_way_at; /* The first packet of the last step in which it did. */
} ws_congestion;

/* For a zeroed manager. False if there is no such algorithm. */
bool ws_congestion_manager_init(ws_congestion_manager *manager, ws_congestion_rule rule);
/* The packets that each of so many flows may have in flight, if all are to fit the transport. */
unsigned ws_capacity_share(const ws_congestion_manager *manager, unsigned flows);

/* `limits` gives the window's first size, its floors and its most. */
void ws_congestion_init(ws_congestion *control, ws_congestion_manager *manager, ws_cwnd limits);
/* Says that no mark will come, and that the flow will measure its ambient round-trip time. */
void ws_congestion_do_without_marks(ws_congestion *control);
/* Whether one more packet may be sent. */
bool ws_congestion_allows(ws_congestion *control, unsigned in_flight);
void ws_congestion_sent(ws_congestion *control, ws_time now);
/* `rtt` is 0 where the packet's round-trip time is unknown. */
void ws_congestion_delivered(ws_congestion *control, ws_time now, ws_time rtt, bool marked);
void ws_congestion_lost(ws_congestion *control);
void ws_congestion_path_changed(ws_congestion *control);
