/* wiresum: in-network aggregation. The manual is docs/c.md.
 *
 * Every rank must call the same collectives in the same order. Buffers are in host memory, and
 * `count` is in elements. `in` and `out` may be the same memory, or overlap in any way. */
#ifndef WIRESUM_H
#define WIRESUM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct wiresum_comm wiresum_comm;
typedef struct wiresum_request wiresum_request;

/* A later version may add values to each of these lists. */
typedef enum {
    WIRESUM_OK = 0,
    WIRESUM_ERROR = 1,            /* None of the others: no memory, say, or no helper process. */
    WIRESUM_ERROR_INPUT = 2,      /* A bad argument. Nothing was sent. */
    WIRESUM_ERROR_MISMATCH = 3,   /* The ranks called different things. The job can go on. */
    WIRESUM_ERROR_DEADLINE = 4,   /* No progress within the timeout. */
    WIRESUM_ERROR_PEER = 5,       /* Another rank died, failed or left. */
    WIRESUM_ERROR_CONTROLLER = 6, /* The controller cannot be reached, or refused. */
    WIRESUM_ERROR_CLOSED = 7      /* After wiresum_abort, or in a forked child. */
} wiresum_status;

typedef enum {
    WIRESUM_BOOL = 1,
    WIRESUM_INT8 = 2,
    WIRESUM_UINT8 = 3,
    WIRESUM_INT16 = 4,
    WIRESUM_UINT16 = 5,
    WIRESUM_INT32 = 6,
    WIRESUM_UINT32 = 7,
    WIRESUM_INT64 = 8,
    WIRESUM_UINT64 = 9,
    WIRESUM_FLOAT16 = 10,
    WIRESUM_BFLOAT16 = 11,
    WIRESUM_FLOAT32 = 12,
    WIRESUM_FLOAT64 = 13,
    WIRESUM_LONG_DOUBLE = 14,
    WIRESUM_COMPLEX64 = 15,
    WIRESUM_COMPLEX128 = 16
} wiresum_type;

/* No operator has the number of a type, so that swapped arguments are refused. */
typedef enum {
    WIRESUM_SUM = 101,
    WIRESUM_AVG = 102,
    WIRESUM_MIN = 103,
    WIRESUM_MAX = 104,
    WIRESUM_PROD = 105
} wiresum_op;

/* The `flags` of a reduction. With 0, floats are added as the job's `exact` and `lanes` say. */
enum {
    WIRESUM_EXACT = 1,       /* As floats, in rank order. */
    WIRESUM_FIXED_POINT = 2, /* As 32-bit block fixed point, which switches can add. */
    WIRESUM_LANES_16 = 4,    /* The same in half the bytes, with more rounding. */
    WIRESUM_LANES_8 = 8      /* In a quarter, for up to 16 ranks, with far more. */
};

/* Why this thread's latest failed call failed. The text lasts until its next call. */
const char *wiresum_last_error(void);

/* Joins a job, and returns once all its ranks have. `options` is NULL, or a list of "name=value"
 * that ends with NULL. The names are the arguments of Python's wiresum.init, and what is left out
 * comes from the launcher's environment. */
wiresum_status wiresum_init(const char *const *options, wiresum_comm **comm);
/* Makes a communicator for `ranks`, in that order. They alone call it, with the same list. */
wiresum_status wiresum_subgroup(wiresum_comm *comm, const int *ranks, size_t count,
                                wiresum_comm **subgroup);
/* Finishes pending calls, leaves the job and frees `comm`, whatever it returns. No other thread
 * may be using `comm` or its requests. Those stay valid for wiresum_wait. */
wiresum_status wiresum_close(wiresum_comm *comm);
/* Makes pending and later calls fail, here and on the other ranks. Any thread or signal handler
 * may call it, until wiresum_close begins. `comm` must still be closed. Its subgroups go on. */
void wiresum_abort(wiresum_comm *comm);

int wiresum_rank(const wiresum_comm *comm);
int wiresum_size(const wiresum_comm *comm);
/* Reads one of this rank's counters, such as "chunks_in_switch", once earlier calls have ended. */
wiresum_status wiresum_counter(wiresum_comm *comm, const char *name, uint64_t *value);

wiresum_status wiresum_barrier(wiresum_comm *comm);
wiresum_status wiresum_allreduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                                 wiresum_type type, wiresum_op op, unsigned flags);
/* Only the root uses `out`. */
wiresum_status wiresum_reduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                              wiresum_type type, wiresum_op op, unsigned flags, int root);
/* `in` has `count` elements for each rank. */
wiresum_status wiresum_reduce_scatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                                      wiresum_type type, wiresum_op op, unsigned flags);
wiresum_status wiresum_broadcast(wiresum_comm *comm, void *data, size_t count, wiresum_type type,
                                 int root);
/* `out` has `count` elements for each rank. */
wiresum_status wiresum_allgather(wiresum_comm *comm, const void *in, void *out, size_t count,
                                 wiresum_type type);
/* Both have `count` elements for each rank. */
wiresum_status wiresum_alltoall(wiresum_comm *comm, const void *in, void *out, size_t count,
                                wiresum_type type);
/* Only the root uses `out`, which has `count` elements for each rank. */
wiresum_status wiresum_gather(wiresum_comm *comm, const void *in, void *out, size_t count,
                              wiresum_type type, int root);
/* Only the root uses `in`, which has `count` elements for each rank. */
wiresum_status wiresum_scatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                               wiresum_type type, int root);

/* These start the same calls and return. Unless one fails, give its `request` to wiresum_wait
 * once, and leave its buffers alone until then. A bad argument may be reported by either. */
wiresum_status wiresum_ibarrier(wiresum_comm *comm, wiresum_request **request);
wiresum_status wiresum_iallreduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                                  wiresum_type type, wiresum_op op, unsigned flags,
                                  wiresum_request **request);
wiresum_status wiresum_ireduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                               wiresum_type type, wiresum_op op, unsigned flags, int root,
                               wiresum_request **request);
wiresum_status wiresum_ireduce_scatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                                       wiresum_type type, wiresum_op op, unsigned flags,
                                       wiresum_request **request);
wiresum_status wiresum_ibroadcast(wiresum_comm *comm, void *data, size_t count, wiresum_type type,
                                  int root, wiresum_request **request);
wiresum_status wiresum_iallgather(wiresum_comm *comm, const void *in, void *out, size_t count,
                                  wiresum_type type, wiresum_request **request);
wiresum_status wiresum_ialltoall(wiresum_comm *comm, const void *in, void *out, size_t count,
                                 wiresum_type type, wiresum_request **request);
wiresum_status wiresum_igather(wiresum_comm *comm, const void *in, void *out, size_t count,
                               wiresum_type type, int root, wiresum_request **request);
wiresum_status wiresum_iscatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                                wiresum_type type, int root, wiresum_request **request);

/* Nonzero once the call has ended, well or badly. It never waits for another rank. */
int wiresum_done(wiresum_request *request);
/* Waits for the call, frees `request` and returns what the blocking form would. */
wiresum_status wiresum_wait(wiresum_request *request);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
