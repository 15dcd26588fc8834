/* The collectives that this library stands in for. */
#include "take.h"
#include "world.h"

/* Defines a blocking call and its non-blocking twin. The last arguments make its ws_collective. */
#define COLLECTIVE(blocking, non_blocking, parameters, arguments, ...)                             \
    REPLACE(blocking, UNPACK parameters) {                                                         \
        if (ws_world.is_active && ws_take(&(ws_collective){__VA_ARGS__}, NULL))                    \
            return MPI_SUCCESS;                                                                    \
        return REAL(blocking) arguments;                                                           \
    }                                                                                              \
    REPLACE(non_blocking, UNPACK parameters, MPI_Request *request) {                               \
        if (ws_world.is_active && request && ws_take(&(ws_collective){__VA_ARGS__}, request))      \
            return MPI_SUCCESS;                                                                    \
        return REAL(non_blocking)(UNPACK arguments, request);                                      \
    }

/* clang-format off */
#define REDUCTION(kind, count, root) kind, comm, {in, count, type}, {out, count, type}, op, root

#define COLLECTIVES(suffix, Count)                                                                 \
    /* Every rank's count if they are all the same, or else -1. */                                 \
    static MPI_Count even##suffix(const Count *counts, MPI_Comm comm) {                            \
        int size;                                                                                  \
        if (!counts || comm == MPI_COMM_NULL || REAL(Comm_size)(comm, &size)) return -1;           \
        while (--size) if (counts[size] != *counts) return -1;                                     \
        return *counts;                                                                            \
    }                                                                                              \
    COLLECTIVE(Allreduce##suffix, Iallreduce##suffix,                                              \
               (const void *in, void *out, Count count, MPI_Datatype type, MPI_Op op,              \
                MPI_Comm comm),                                                                    \
               (in, out, count, type, op, comm),                                                   \
               REDUCTION(WS_ALLREDUCE, count, 0))                                                  \
    COLLECTIVE(Reduce##suffix, Ireduce##suffix,                                                    \
               (const void *in, void *out, Count count, MPI_Datatype type, MPI_Op op, int root,    \
                MPI_Comm comm),                                                                    \
               (in, out, count, type, op, root, comm),                                             \
               REDUCTION(WS_REDUCE, count, root))                                                  \
    COLLECTIVE(Reduce_scatter_block##suffix, Ireduce_scatter_block##suffix,                        \
               (const void *in, void *out, Count count, MPI_Datatype type, MPI_Op op,              \
                MPI_Comm comm),                                                                    \
               (in, out, count, type, op, comm),                                                   \
               REDUCTION(WS_REDUCE_SCATTER, count, 0))                                             \
    COLLECTIVE(Reduce_scatter##suffix, Ireduce_scatter##suffix,                                    \
               (const void *in, void *out, const Count counts[], MPI_Datatype type, MPI_Op op,     \
                MPI_Comm comm),                                                                    \
               (in, out, counts, type, op, comm),                                                  \
               REDUCTION(WS_REDUCE_SCATTER, even##suffix(counts, comm), 0))                        \
    COLLECTIVE(Bcast##suffix, Ibcast##suffix,                                                      \
               (void *data, Count count, MPI_Datatype type, int root, MPI_Comm comm),              \
               (data, count, type, root, comm),                                                    \
               WS_BCAST, comm, {data, count, type}, {data, count, type}, .root = root)             \
    COLLECTIVE(Allgather##suffix, Iallgather##suffix,                                              \
               (const void *in, Count in_count, MPI_Datatype in_type, void *out, Count count,      \
                MPI_Datatype type, MPI_Comm comm),                                                 \
               (in, in_count, in_type, out, count, type, comm),                                    \
               WS_ALLGATHER, comm, {in, in_count, in_type}, {out, count, type}, .root = 0)
/* clang-format on */

COLLECTIVES(, int)
#if MPI_VERSION >= 4 /* One rank's call with a large count may match another's without. */
COLLECTIVES(_c, MPI_Count)
#endif

REPLACE(Barrier, MPI_Comm comm) {
    if (ws_world.is_active) ws_take_catch_up(comm);
    return REAL(Barrier)(comm);
}

#define MAKER(name, parameters, arguments)                                                         \
    REPLACE(name, UNPACK parameters, MPI_Comm *made) {                                             \
        int error = REAL(name)(UNPACK arguments, made);                                            \
        if (!error && ws_world.is_active) ws_take_prepare(*made);                                  \
        return error;                                                                              \
    }

/* clang-format off */
MAKER(Comm_dup, (MPI_Comm comm), (comm))
MAKER(Comm_dup_with_info, (MPI_Comm comm, MPI_Info info), (comm, info))
MAKER(Comm_split, (MPI_Comm comm, int color, int key), (comm, color, key))
MAKER(Comm_create, (MPI_Comm comm, MPI_Group group), (comm, group))
MAKER(Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag), (comm, group, tag))
MAKER(Cart_create, (MPI_Comm comm, int axes, const int lengths[], const int wraps[], int reorders),
      (comm, axes, lengths, wraps, reorders))
MAKER(Cart_sub, (MPI_Comm comm, const int kept[]), (comm, kept))
