/* One collective call of the program's. */
#pragma once

#include "real.h"

/* The reductions come first. */
typedef enum {
    WS_ALLREDUCE,
    WS_REDUCE,
    WS_REDUCE_SCATTER,
    WS_BCAST,
    WS_ALLGATHER,
    WS_KINDS
} ws_kind;

typedef struct {
    const void *data;
    MPI_Count count;
    MPI_Datatype type;
} ws_buffer;

/* The counts are of one rank's part. That of `out`, and its type, are valid on every rank. */
typedef struct {
    ws_kind kind;
    MPI_Comm comm;
    ws_buffer in, out;
    MPI_Op op;
    int root;
} ws_collective;

static inline bool ws_reduces(ws_kind kind) { return kind < WS_BCAST; }

/* How many ranks' parts make the whole. */
static inline int ws_parts(ws_kind kind, int size) {
    return kind == WS_REDUCE_SCATTER || kind == WS_ALLGATHER ? size : 1;
}
