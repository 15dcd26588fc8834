/* What the engine's parts share. Nothing outside the engine includes this. */
#pragma once

#include <stdlib.h>

#include "congestion.h"
#include "echo.h"
#include "engine.h"
#include "fit.h"
#include "index.h"
#include "lanes.h"
#include "roundtrip.h"
#include "socket_state.h"

/* This rank's part in one chunk. It is kept until the result of the chunk a window later, which
 * proves that every rank has this one's. */
typedef struct {
    ws_packet contribution;
    ws_collective *collective; /* NULL once the result has come. */
    bool is_opening;
    uint64_t index;                   /* Among the collective's data chunks. */
    uint8_t exponents[WS_MAX_BLOCKS]; /* As agreed for this chunk. */
    ws_time sent_at, ask_at;
    unsigned asks;
} ws_chunk;

/* The job's one sequence of chunks. */
typedef struct {
    ws_collective *first, *last, *sending;
    uint64_t posted;
    ws_time timed_at;
    uint64_t base;     /* The first chunk without a result. */
    uint64_t frontier; /* After the last chunk with a result. */
    uint64_t next;     /* The first chunk not yet sent. */
    unsigned in_flight, in_repair;
    ws_chunk *chunks;                    /* Two windows. */
    uint8_t *datagrams;                  /* Two windows, end to end as they are sent. */
    uint8_t (*exponents)[WS_MAX_BLOCKS]; /* For each lane's next chunk. */
    ws_route route;
    ws_congestion congestion;
    ws_fit fit;
    ws_roundtrip roundtrip;
    ws_time ask_at, silence_at;
    unsigned silences;
    uint64_t suspected; /* Chunks before this have a time at which to ask, if they are data. */
    bool is_tail_lost;  /* The result at the frontier came by repair. */
} ws_stream;

typedef struct {
    unsigned small, full;
    ws_time quiet_until;
} ws_echo_path;

typedef struct ws_gathering ws_gathering;
typedef struct ws_outflow ws_outflow;
typedef struct ws_inbox ws_inbox;

typedef enum { WS_RUNNING, WS_CLOSING, WS_STOPPED } ws_phase;

/* What a rank last said of itself. */
typedef struct {
    ws_phase phase;
    uint64_t status; /* Its number, by which older ones are ignored. */
    uint64_t posted, finished;
    uint64_t answered; /* The number of our latest probe that it has answered. */
    bool is_waiting, is_receiving, awaits_our_ack;
    ws_failure failure;
    ws_time heard_at, suspected_at;
    uint64_t statuses_when_suspected; /* An answer to a later probe shows that it lives. */
} ws_peer;

/* When this rank began to tell its peers, and how many statuses it had sent before. */
typedef struct {
    ws_time at;
    uint64_t statuses;
} ws_farewell;

typedef struct {
    ws_peer *peers;
    bool any_peer_left; /* Closed, failed or suspected. */
    ws_ranks suspects;  /* As last given. */
    ws_time progress_at, probe_at;
    ws_time due_at;        /* When the engine asked to be advanced. */
    ws_time plan_moved_at; /* When a peer's part of a plan last did. */
    uint64_t statuses;
    ws_farewell closing, failing;
    bool is_receiving; /* While it closes. */
    bool closed;
} ws_liveness;

typedef struct {
    ws_message *first, *last;
} ws_queue;

/* As a queue, but linked both ways, through `earlier` and `later`. */
typedef struct ws_list {
    ws_message *first, *last;
} ws_list;

struct ws_engine {
    ws_config config;
    size_t payload_bytes;
    ws_ranks everyone, others;
    ws_time now;
    uint64_t completions, random;
    bool out_of_memory;
    ws_failure failure;
    ws_statistics statistics;

    ws_governor governor;
    ws_stream stream;
    ws_gathering *gatherings;               /* Two windows. */
    ws_outflow *outflows[WS_ALL_PEERS + 1]; /* Made on first use. */
    ws_inbox *inboxes[WS_MAX_RANKS];        /* Made on first use. */
    ws_queue gated;
    ws_index unmatched;
    /* The caller's messages that are past the gate, by what gives them a deadline. */
    ws_list of_collectives, awaited, idle;
    ws_plan *plans, *last_plan;
    ws_time plans_timed_at;
    bool uses_messages;
    size_t early_bytes;
    ws_liveness liveness;
    ws_socket_state socket;
    ws_echo_path echoes[WS_ECHO_PATHS];
};

static inline unsigned ws_owner(const ws_engine *engine, uint64_t sequence) {
    return sequence % engine->config.size;
}

static inline size_t ws_place(const ws_engine *engine, uint64_t sequence) {
    return sequence & (2 * engine->config.window - 1);
}

static inline ws_chunk *ws_chunk_at(const ws_engine *engine, uint64_t sequence) {
    return &engine->stream.chunks[ws_place(engine, sequence)];
}

static inline uint8_t *ws_lane_exponents(const ws_engine *engine, uint64_t sequence) {
    return engine->stream.exponents[sequence & (engine->config.window - 1)];
}

static inline bool ws_has_result(const ws_engine *engine, uint64_t sequence) {
    return sequence < engine->stream.base ||
           (sequence < engine->stream.next && !ws_chunk_at(engine, sequence)->collective);
}

static inline uint64_t ws_smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* engine.c */
void *ws_allocate(ws_engine *engine, size_t bytes); /* On NULL the engine will fail. */
/* Lengthens a wait by up to a quarter. Ranks that retried in step would overflow the same queue in
 * the same way each time. */
ws_time ws_staggered(ws_engine *engine, ws_time wait);
void ws_seal(const ws_engine *engine, ws_packet *packet);
void ws_transmit(ws_engine *engine, const ws_packet *sealed, unsigned target, uint8_t flags);
/* For a payload in the stream's datagrams, which has room for its header before it. */
void ws_transmit_kept(ws_engine *engine, const ws_packet *sealed, unsigned target);
void ws_signal(ws_engine *engine, ws_kind kind, uint64_t sequence, unsigned target);
void ws_settle(ws_engine *engine, ws_outcome *outcome, ws_outcome value);
void ws_fail(ws_engine *engine, const ws_failure *failure);
ws_ranks ws_awaited(const ws_engine *engine); /* The peers that pending work depends on. */

/* deadlines.c: which work can time out. */
typedef struct {
    ws_time since, timeout;    /* The timeout is 0 if nothing has a deadline. */
    const ws_message *message; /* NULL if it is a collective. */
} ws_stall;

void ws_deadlines_track(ws_engine *engine, ws_message *message);
void ws_settle_message(ws_engine *engine, ws_message *message, ws_outcome outcome);
/* Walks the messages that belong to no collective. After NULL comes the first. */
ws_message *ws_next_own_message(const ws_engine *engine, const ws_message *previous);
bool ws_is_in_collective(const ws_engine *engine);
bool ws_has_pending(const ws_engine *engine);
bool ws_is_waiting(const ws_engine *engine); /* Whether any pending work has a deadline. */
ws_stall ws_first_stall(const ws_engine *engine, ws_time progress_at);

/* stream.c: sends chunks in order and takes their results. */
bool ws_stream_init(ws_engine *engine);
void ws_stream_free(ws_engine *engine);
void ws_stream_post(ws_engine *engine, ws_collective *collective);
bool ws_stream_send(ws_engine *engine); /* True if it stopped only to let others run. */
void ws_stream_result(ws_engine *engine, const ws_packet *result);
void ws_stream_fail(ws_engine *engine);

/* payload.c: what a data chunk carries. */
void ws_payload_plan(const ws_engine *engine, ws_collective *collective);
void ws_payload_exponents(const ws_engine *engine, const ws_collective *collective, uint64_t index,
                          uint8_t *exponents);
void ws_payload_fill(ws_engine *engine, ws_chunk *chunk, uint8_t *payload);
void ws_payload_reduce_inline(const ws_engine *engine, const ws_collective *collective,
                              uint8_t *out, const void *const *tensors);
void ws_payload_reduce_chunk(const ws_engine *engine, const ws_chunk *chunk, uint8_t *out,
                             const void *const *payloads);
void ws_payload_keep(const ws_collective *collective, const void *values, uint64_t first,
                     size_t count);
void ws_payload_deliver(const ws_engine *engine, const ws_chunk *chunk, const uint8_t *payload);

/* opening.c: the chunk in which ranks agree on a collective. */
void ws_opening_fill(const ws_engine *engine, ws_chunk *chunk, uint8_t *payload);
size_t ws_opening_judge(const ws_engine *engine, const ws_collective *collective,
                        const ws_packet *openings, uint8_t *verdict);
bool ws_opening_accept(ws_engine *engine, ws_collective *collective, const ws_packet *verdict);

/* gather.c: merges what other ranks send here, as a chunk's owner or as a link of the ring. */
bool ws_gather_init(ws_engine *engine);
void ws_gather_free(ws_engine *engine);
void ws_gather_add(ws_engine *engine, const ws_packet *packet);
void ws_gather_finish(ws_engine *engine, const ws_packet *result);
void ws_gather_answer(ws_engine *engine, uint64_t sequence, unsigned asker);

/* repair.c: notices missing results, and supplies contributions again. */
void ws_repair_sent(ws_engine *engine);
void ws_repair_result(ws_engine *engine, const ws_header *result);
void ws_repair_supply(ws_engine *engine, uint64_t sequence);
void ws_repair_collect(ws_engine *engine, uint64_t sequence);
ws_time ws_repair_advance(ws_engine *engine);

/* outflow.c and inflow.c: the two ends of reliable messages. */
#define WS_FLOW_SPAN 256 /* Segments that one acknowledgement can describe. */
#define WS_BLOCKS_PER_ACK 8
uint64_t ws_eager_bytes(const ws_engine *engine);
void ws_outflow_post(ws_engine *engine, ws_message *message);
void ws_outflow_grant(ws_engine *engine, unsigned peer, ws_key key);
void ws_outflow_granted(ws_engine *engine, unsigned peer, ws_key key);
void ws_outflow_acknowledged(ws_engine *engine, const ws_header *ack);
ws_time ws_outflow_advance(ws_engine *engine);
void ws_outflow_awaited(const ws_engine *engine, ws_ranks *unacknowledged, ws_ranks *ungranted);
void ws_outflow_clear(ws_engine *engine);
void ws_inflow_post(ws_engine *engine, ws_message *message);
void ws_inflow_withdraw(ws_engine *engine, ws_message *message);
void ws_inflow_segment(ws_engine *engine, const ws_packet *segment);
ws_time ws_inflow_advance(ws_engine *engine);
ws_ranks ws_inflow_awaited(const ws_engine *engine);
bool ws_inflow_has_early(const ws_engine *engine, unsigned peer, ws_key key);
void ws_inflow_clear(ws_engine *engine);

/* deferred.c: holds messages back until they can be posted. */
void ws_deferred_post(ws_engine *engine, ws_message *message);
void ws_deferred_advance(ws_engine *engine);
void ws_deferred_arrived(ws_engine *engine, unsigned sender, uint64_t tag);
/* For a tagged receive that has not begun. Those behind it with its tag must go too. */
void ws_deferred_withdraw(ws_engine *engine, ws_message *receive, ws_outcome outcome);
bool ws_senders_have_closed(const ws_engine *engine, const ws_message *receive);
ws_ranks ws_deferred_awaited(const ws_engine *engine);
void ws_deferred_clear(ws_engine *engine);
ws_outcome ws_deferred_verdict(const ws_collective *collective);

/* plan.c: runs steps by their dependencies. */
void ws_plan_agreed(ws_engine *engine, ws_collective *collective);
void ws_plans_post(ws_engine *engine, ws_plan *plan);
ws_time ws_plans_advance(ws_engine *engine);
void ws_plans_clear(ws_engine *engine);

/* echo.c: tries the paths' MTU. */
void ws_echo_receive(ws_engine *engine, const ws_packet *echo);

/* liveness.c: deadlines, blame and closing. */
bool ws_liveness_init(ws_engine *engine);
void ws_liveness_status(ws_engine *engine, const ws_packet *status);
void ws_liveness_remind(ws_engine *engine, const ws_header *header);
ws_time ws_liveness_advance(ws_engine *engine);
