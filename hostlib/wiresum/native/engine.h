/* One rank's transport. It takes packets and the time and gives packets, and has no socket, clock
 * or thread. After posting or receiving, call ws_engine_advance; call it again at the time that
 * it returns. */
#pragma once

#include "clock.h"
#include "congestion.h"
#include "types.h"
#include "wire.h"

#define WS_SIGNATURE_BYTES 16
#define WS_INLINE_BYTES (WS_BLOCK_BYTES - 32) /* A tensor up to this rides in its opening. */
#define WS_MAX_WINDOW 1024

typedef struct ws_engine ws_engine;

typedef struct {
    unsigned rank, size;
    uint16_t job;
    uint32_t epoch;
    unsigned window; /* A power of two. */
    unsigned blocks;
    ws_time timeout;
    ws_rule congestion;
    /* Sends a datagram made of the two parts, which it must copy. It may lose it. */
    void (*send)(void *context, const uint8_t *header, const uint8_t *payload, size_t length);
    /* If set, sends a datagram that it need not copy: the bytes stay until no rank needs them. */
    void (*lend)(void *context, const uint8_t *datagram, size_t length);
    void *context;
} ws_config;

typedef enum {
    WS_PENDING,
    WS_DONE,
    WS_MISMATCH, /* The ranks disagree. The engine stays usable. */
    WS_FAILED,   /* ws_engine_failure says why. */
    /* These end a tagged receive alone, and the engine stays usable. */
    WS_NO_SENDER, /* Every rank that could have sent the message has closed. */
    WS_WITHDRAWN, /* This rank closed first. */
} ws_outcome;

/* Work times out once nothing has progressed for `timeout`, counted at the earliest from `since`.
 * The caller may change the timeout of pending work. With 0 it is the engine's. */
typedef struct {
    ws_time since, timeout;
} ws_deadline;

/* How sums travel. Where ranks vote differently, the later of these wins. */
typedef enum { WS_THROUGH_SWITCHES, WS_AROUND_RING } ws_route;

/* The caller owns a collective or a message, zeroes it and fills in its first part. It and its
 * buffers must stay in place while `outcome` is WS_PENDING. */
typedef struct ws_collective {
    uint8_t
        signature[WS_SIGNATURE_BYTES]; /* Must be equal on all ranks, and cover the next five. */
    uint64_t count;
    ws_type type;
    ws_operator op;
    bool exact;
    bool narrow;      /* In sixteen-bit lanes. */
    float *residual;  /* For error feedback in those, or NULL. */
    bool must_cancel; /* A result other than zeros is a mismatch for the messages after it. */
    ws_route route;   /* This rank's vote, and later the route agreed. */
    const void *input;
    void *output; /* Receives `kept` elements of the result, from element `first_kept`. */
    uint64_t first_kept, kept;
    /* Names the plan that this rank would follow instead, or is 0. All must offer the same one. */
    uint64_t offer;
    /* With an offer for a sum, one for each block. If the offer carries, the collective only agrees
     * on these, and leaves the tensor to the plan. */
    uint8_t *exponents;
    ws_deadline deadline; /* It covers the collective's messages and its plan too. */

    ws_outcome outcome;
    uint64_t number; /* Counts from 0. */
    /* After WS_MISMATCH, each rank's signature, or zeros if unknown. The caller frees it. */
    uint8_t *signatures;

    struct ws_collective *next;
    bool in_lanes, opened, agreed, planned;
    uint64_t chunk_values, chunks, chunks_sent, chunks_done;
} ws_collective;

#define WS_ALL_PEERS WS_MAX_RANKS

typedef struct ws_message {
    unsigned peer; /* A send may go to WS_ALL_PEERS, by multicast. */
    ws_key key;    /* Never used twice from one rank to another. */
    void *data;
    uint64_t length;
    /* If set, the message waits for this collective, and shares its fate unless that is WS_DONE.
     * It is left out if a plan does the collective's work. */
    const ws_collective *after;
    /* If set, a receive's key is a tag, and it takes the next message with that tag from `peer`, or
     * with WS_ALL_PEERS from anyone. This counts those taken from each rank, and must be the same
     * array for all receives with the tag. `peer` becomes the sender. */
    uint64_t *ordinals;
    ws_deadline deadline; /* Without `after`, it runs only during ws_engine_await. */

    ws_outcome outcome;
    uint64_t length_sent; /* After a receive's WS_MISMATCH, the sender's length. */

    struct ws_message *next, *same_bucket, *last_with_tag, *earlier, *later;
    struct ws_list *list;
    unsigned waiters;
    ws_ranks ungranted;
    uint64_t turn; /* If set, a send overtakes those with a later one. */
    bool is_receive, is_grant, started;
    uint64_t offset, bytes_done;
    unsigned unacknowledged;
} ws_message;

typedef enum { WS_SEND, WS_RECEIVE, WS_ENCODE, WS_ADD, WS_DECODE, WS_STEP_KINDS } ws_step_kind;

typedef struct ws_step {
    ws_step_kind kind;
    /* Its data is what any step works on. The second word of its key is left to the engine. */
    ws_message message;
    const uint8_t *addend;
    uint64_t first; /* The first element to encode or decode. */
    const uint64_t *followers;
    size_t follower_count, waits_for;

    struct ws_step *next;
} ws_step;

/* One rank's part of a plan. It runs if the ranks agree on it in `after`, and else just ends. */
typedef struct ws_plan {
    const ws_collective *after;
    ws_step *steps; /* Of sends that are ready, the first goes first. */
    size_t step_count;
    /* For a sum, as they were in the collective. */
    ws_type type;
    ws_operator op;
    const void *input;
    void *output;
    uint64_t first_kept;

    ws_outcome outcome;

    struct ws_plan *next;
    bool started;
    ws_step *ready, *last_ready, *travelling;
    uint64_t steps_done, completions;
} ws_plan;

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

typedef struct {
    ws_cause cause;
    unsigned witness; /* The rank that failed first. */
    ws_ranks absent;  /* Closed, dead or not answering. */
    ws_ranks late;    /* Answering, but not yet in the call. */
} ws_failure;

/* clang-format off */
#define WS_EACH_STATISTIC(F)                                                                       \
    F(bytes_sent) F(bytes_received) F(packets_sent) F(packets_received) F(packets_damaged)         \
    F(packets_foreign) F(chunks_in_switch) F(chunks_on_host) F(chunks_repaired) F(chunks_marked)   \
    F(retransmits) F(repair_requests) F(repair_timeouts) F(repairs_from_cache)                     \
    F(repairs_collected) F(segments_resent) F(segment_timeouts) F(collective_nanoseconds)          \
    F(step_bytes) F(collectives_planned) F(values_zeroed)
/* clang-format on */

typedef struct {
#define WS_DECLARE(name) uint64_t name;
    WS_EACH_STATISTIC(WS_DECLARE)
#undef WS_DECLARE
} ws_statistics;

/* NULL if the configuration is out of range or memory is short. */
ws_engine *ws_engine_new(const ws_config *config);
void ws_engine_free(ws_engine *engine);

void ws_engine_reduce(ws_engine *engine, ws_collective *collective, ws_time now);
void ws_engine_send(ws_engine *engine, ws_message *message, ws_time now);
void ws_engine_expect(ws_engine *engine, ws_message *message, ws_time now);
void ws_engine_follow(ws_engine *engine, ws_plan *plan, ws_time now);
/* Says that somebody begins to wait for a message, or has stopped. Several may wait at once. */
void ws_engine_await(ws_engine *engine, ws_message *message, bool begins, ws_time now);
/* For collectives that are posted from now on, and for messages. */
void ws_engine_set_timeout(ws_engine *engine, ws_time timeout);
/* Fills in a collective's exponents before it is posted. False at a NaN or an infinity. */
bool ws_plan_exponents(const ws_collective *collective);

void ws_engine_receive(ws_engine *engine, const uint8_t *datagram, size_t length, ws_time now);
ws_time ws_engine_advance(ws_engine *engine, ws_time now);

/* Says that the next data to be sent begins a training step. */
void ws_engine_mark_step(ws_engine *engine);
/* Says which ranks have probably died, so that their silence is believed before the timeout. A
 * rank is cleared when it is no longer named, or has answered since. */
void ws_engine_suspect(ws_engine *engine, const ws_ranks *suspects, ws_time now);
/* Fails all pending work, and tells the peers. */
void ws_engine_abort(ws_engine *engine, ws_time now);
/* Withdraws tagged receives that have not begun, and aborts if other work is pending. The engine
 * serves repair until ws_engine_is_closed. */
void ws_engine_close(ws_engine *engine, ws_time now);
/* The same, but tagged receives go on until their senders close too, or the timeout passes. */
void ws_engine_close_after_receives(ws_engine *engine, ws_time now);
bool ws_engine_is_closed(const ws_engine *engine);

/* Changes whenever an outcome is set or the engine has closed. */
uint64_t ws_engine_completions(const ws_engine *engine);
const ws_failure *ws_engine_failure(const ws_engine *engine);
const ws_statistics *ws_engine_statistics(const ws_engine *engine);
