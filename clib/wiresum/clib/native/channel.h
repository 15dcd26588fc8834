/* One communicator's socket to the helper. helper.py describes what crosses it.
 *
 * The library has no thread of its own. Whichever caller is waiting reads the replies, and copies
 * each result from shared memory to where it belongs. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "process.h"
#include "ring.h"

typedef void *ws_copier(void *to, const void *from, size_t bytes);

struct wiresum_comm {
    ws_process *process;
    int socket, rank, size;
    ws_copier *copy_in, *copy_out; /* memcpy, unless `in` and `out` only describe buffers. */
    atomic_bool is_aborted;
    const wiresum_comm *parent; /* While a subgroup joins, since aborting that ends the wait. */
    pthread_mutex_t sending;    /* Held while a call starts, so that calls cross in their order. */
    pthread_mutex_t lock;       /* Guards the rest. */
    pthread_cond_t polled;
    bool is_polling;
    wiresum_request *oldest, *newest;
    ws_ring *ring;
    double checked_at, silence; /* In seconds. */
    wiresum_status failure;     /* Once the socket is of no more use. */
    char *failure_text;
};

/* Some bytes of a call's block of shared memory. */
typedef struct {
    size_t offset, bytes;
} ws_span;

typedef struct {
    const char *fields; /* Those of the request, as JSON without the braces. */
    size_t bytes;       /* The size of its block. */
    const void *in;     /* If not NULL, it is copied to `in_span` before the call. */
    void *out;          /* If not NULL, `out_span` is copied to it after a call that succeeds. */
    ws_span in_span, out_span;
    char *answer; /* If not NULL, it gets the reply's text, of up to WS_MESSAGE_BYTES. */
} ws_call;

/* Takes over `process` and `socket`, and waits until the helper has joined. Only a subgroup has a
 * `parent`. */
wiresum_status ws_channel_open(ws_process *process, int socket, const wiresum_comm *parent,
                               wiresum_comm **comm);
/* As wiresum_subgroup. Ranks may make those with a nonzero `label`, new for each, in any order. */
wiresum_status ws_subgroup(wiresum_comm *comm, const int *ranks, size_t count, uint64_t label,
                           wiresum_comm **subgroup);
void ws_channel_free(wiresum_comm *comm);
/* Refuses a NULL, and a forked child. */
wiresum_status ws_channel_check(const wiresum_comm *comm);
wiresum_status ws_channel_start(wiresum_comm *comm, const ws_call *call, wiresum_request **request);
/* Makes a request without tensors and waits for its value. `file` goes with it, unless it is -1. */
wiresum_status ws_channel_ask(wiresum_comm *comm, const char *fields, int file, int64_t *value);
