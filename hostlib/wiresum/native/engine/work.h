/* All that a rank has pending, of every kind: what it waits for, when it is due, and its failure.
 *
 * A collective has a deadline from the moment that it is posted, since every rank is due to make
 * it. A message between two ranks has one only while somebody waits for it. */
#pragma once

#include "plan/plan.h"
#include "reduce/stream.h"

typedef enum {
    WS_HEALTHY,
    WS_TIMED_OUT,
    WS_PEER_CLOSED,
    WS_PEER_DIED,
    WS_ABORTED,
    WS_OUT_OF_MEMORY,
    WS_MTU_TOO_SMALL,
    WS_CAUSE_COUNT,
} ws_cause;

/* The facts of a failure, as they travel to the peers. Python puts them into words. */
typedef struct {
    ws_cause cause;
    unsigned witness; /* The rank that failed first. */
    ws_ranks absent;  /* Closed, dead or not answering. */
    ws_ranks late;    /* Answering, but not yet in the call. */
} ws_failure;

typedef struct {
    ws_endpoint *endpoint;
    ws_failure failure;
    bool is_closing;
    ws_plans plans;
    ws_stream stream;
    ws_messages messages;
} ws_work;

/* The pending work that will time out first. */
typedef struct {
    ws_time since, timeout;    /* The timeout is 0 if nothing has a deadline. */
    const ws_message *message; /* NULL if it is a collective. */
} ws_stall;

/* For zeroed work. Free it even if this fails. */
bool ws_work_init(ws_work *work, ws_endpoint *endpoint, ws_congestion_manager *manager);
void ws_work_free(ws_work *work);
/* Takes a packet of a reduction or of a message. */
void ws_work_receive(ws_work *work, const ws_packet *packet);
/* Returns when to call again. */
ws_time ws_work_advance(ws_work *work);
/* Fails all that is pending or is posted later. Only the first failure counts. */
void ws_work_fail(ws_work *work, const ws_failure *failure);
/* The same, for a cause that lies with this rank. */
void ws_work_abort(ws_work *work, ws_cause cause);

/* Or NULL. Later collectives queue behind it, so their own timeouts do not run yet. */
const ws_collective *ws_oldest_collective(const ws_work *work);
bool ws_is_in_collective(const ws_work *work);
bool ws_is_waiting(const ws_work *work);      /* Whether any pending work has a deadline. */
bool ws_awaits_any_rank(const ws_work *work); /* In a collective, or a receive from anyone. */
bool ws_has_pending(const ws_work *work);
ws_ranks ws_awaited(const ws_work *work); /* The peers that pending work depends on. */
ws_stall ws_first_stall(const ws_work *work, ws_time progress_at);
