/* Decides how many packets a flow may have in flight. docs/congestion.md gives the rules. */
#pragma once

#include <stdbool.h>

#include "clock.h"
#include "rhythm.h"

typedef enum { WS_DCTCP, WS_RENO, WS_BASE_COUNT } ws_base;

/* MLCC scales its base's aggressiveness, from `at_start` of a step to `at_end`. Zeros turn that
 * off. */
typedef struct {
    ws_base base;
    double at_start, at_end;
} ws_rule;

/* What all the flows of one rank share. */
typedef struct {
    ws_rule rule;
    ws_rhythm rhythm;
    unsigned buffer_packets; /* What the socket can hold, or 0 if it has no limit. */
    unsigned in_flight;
    uint64_t marked_at; /* The packets delivered up to the last mark. */
    uint64_t step_start;
    ws_time busy_at_step; /* The time with packets in flight, up to that step. */
    double best_pace;     /* Of a step: its busy time for each packet. */
    double head_start;    /* From 0 to 1, which is worth a whole step of progress. */
} ws_governor;

typedef struct {
    double marked_share; /* Its alpha. */
    ws_time busy_queue;  /* The queueing delay at which marks last came. */
    unsigned slow_samples, calm_rounds, free_rounds, stuck_rounds;
    bool is_waiting; /* Since it yielded, it has found the link taken. */
    double yielded;  /* The window given up at the start of a step, until it is regained. */
    struct {
        unsigned length, delivered, marked, lost;
        ws_time shortest_trip;
    } round;
} ws_dctcp;

typedef struct {
    unsigned recovering; /* Packets still out that were sent before the last cut. */
} ws_reno;

typedef struct {
    ws_governor *governor;
    double window, least, most;
    double unhurried; /* Delay alone takes the window no lower. */
    unsigned in_flight;
    bool starting;                /* In slow start. */
    bool filled;                  /* The window has held a packet back, so it may grow. */
    ws_time base_trip, last_trip; /* The base is the round trip with empty queues. */
    uint64_t step_start;
    union {
        ws_dctcp dctcp;
        ws_reno reno;
    };
} ws_congestion;

/* Under DCTCP, only marks take the window below `least`. */
void ws_congestion_init(ws_congestion *control, ws_governor *governor, unsigned least,
                        unsigned unhurried, unsigned initial, unsigned most);
/* The packets that each of so many flows may have in flight, if all are to fit the buffer. */
unsigned ws_buffer_share(const ws_governor *governor, unsigned flows);
/* Whether one more packet may be sent. */
bool ws_congestion_allows(ws_congestion *control, unsigned in_flight);
void ws_congestion_sent(ws_congestion *control, ws_time now);
/* `trip` is 0 where the packet's round trip is unknown. */
void ws_congestion_delivered(ws_congestion *control, ws_time now, ws_time trip, bool marked);
void ws_congestion_lost(ws_congestion *control);
void ws_congestion_path_changed(ws_congestion *control);

#define WS_SMALLEST_WINDOW 2

/* A base algorithm. `gain` multiplies its increase, and divides its answer to marks. */
typedef struct {
    void (*delivered)(ws_congestion *control, ws_time trip, bool marked, double gain);
    void (*lost)(ws_congestion *control);
    void (*yield)(ws_congestion *control); /* At the start of a step. May be NULL. */
} ws_algorithm;

extern const ws_algorithm ws_dctcp_algorithm, ws_reno_algorithm;
