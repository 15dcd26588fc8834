#include "carry.h"

#include <poll.h>
#include <stdlib.h>

#include "channel.h"
#include "elements.h"
#include "report.h"
#include "world.h"

enum { PAUSE_MILLISECONDS = 2, UNUSED_TAG = 32767 };

struct ws_transfer {
    ws_kind kind;
    wiresum_comm *job;
    wiresum_request *request;
    ws_buffer out;
    bool owns_type;
};

static _Thread_local bool is_copying;

static void copy(ws_buffer from, ws_buffer to) {
    static atomic_uint copies;
    int tag = copies++ % UNUSED_TAG; /* Other threads may be copying too. */
    is_copying = true;
    REAL(Sendrecv)(from.data, (int)from.count, from.type, 0, tag, (void *)to.data, (int)to.count,
                   to.type, 0, tag, ws_world.loopback, MPI_STATUS_IGNORE);
    is_copying = false;
}

static void *pack(void *block, const void *buffer, size_t bytes) {
    copy(*(const ws_buffer *)buffer, (ws_buffer){block, bytes, MPI_PACKED});
    return block;
}

static void *unpack(void *buffer, const void *block, size_t bytes) {
    copy((ws_buffer){block, bytes, MPI_PACKED}, *(ws_buffer *)buffer);
    return buffer;
}

wiresum_comm *ws_carry_adopt(wiresum_comm *job) {
    job->copy_in = pack;
    job->copy_out = unpack;
    return job;
}

bool ws_carry_is_copying(void) { return is_copying; }

static void require(wiresum_status status, ws_kind kind) {
    if (!status) return;
    ws_abort("rank %d cannot finish an %s: %s%s", ws_world.rank, ws_name_of(kind, true),
             wiresum_last_error(),
             status == WIRESUM_ERROR_DEADLINE ? "; WIRESUM_MPI_TIMEOUT sets the seconds" : "");
}

/* All that this rank gives. */
static ws_buffer input_of(const ws_collective *call, const wiresum_comm *job) {
    bool is_in_place = call->in.data == MPI_IN_PLACE;
    ws_buffer in = is_in_place ? call->out : call->in;
    if (call->kind == WS_REDUCE_SCATTER) in.count *= job->size;
    if (call->kind == WS_ALLGATHER && is_in_place) {
        MPI_Aint lowest, extent;
        REAL(Type_get_extent)(in.type, &lowest, &extent);
        in.data = (void *)((uintptr_t)in.data + job->rank * in.count * extent);
    }
    return in;
}

/* The program may free a derived datatype as soon as its call has started. */
static void keep_type(ws_transfer *transfer) {
    MPI_Datatype given = transfer->out.type;
    if (ws_reduces(transfer->kind)) return;
    REAL(Type_contiguous)(1, given, &transfer->out.type);
    REAL(Type_commit)(&transfer->out.type);
    transfer->owns_type = true;
}

static wiresum_status start(const ws_collective *call, ws_transfer *transfer) {
    wiresum_comm *job = transfer->job;
    wiresum_request **request = &transfer->request;
    ws_buffer input = input_of(call, job), *in = &input, *out = &transfer->out;
    MPI_Count count = call->out.count, element;
    if (!ws_reduces(call->kind)) {
        REAL(Type_size_x)(call->out.type, &element);
        if (call->kind == WS_BCAST)
            return wiresum_ibroadcast(job, out, count * element, WIRESUM_UINT8, call->root,
                                      request);
        out->count *= job->size;
        return wiresum_iallgather(job, in, out, count * element, WIRESUM_UINT8, request);
    }
    ws_arithmetic how = ws_arithmetic_of(call->out.type, call->op);
    unsigned flags = how.adder == WS_HOSTS ? WIRESUM_EXACT : 0;
    if (call->kind == WS_REDUCE)
        return wiresum_ireduce(job, in, out, count, how.type, how.op, flags, call->root, request);
    if (call->kind == WS_REDUCE_SCATTER)
        return wiresum_ireduce_scatter(job, in, out, count, how.type, how.op, flags, request);
    return wiresum_iallreduce(job, in, out, count, how.type, how.op, flags, request);
}

ws_transfer *ws_carry_start(const ws_collective *call, wiresum_comm *job) {
    ws_transfer *transfer = ws_allocate(1, sizeof *transfer);
    *transfer = (ws_transfer){call->kind, job, .out = call->out};
    keep_type(transfer);
    require(start(call, transfer), call->kind);
    return transfer;
}

bool ws_carry_finish(ws_transfer *transfer) {
    if (!wiresum_done(transfer->request)) return false;
    require(wiresum_wait(transfer->request), transfer->kind);
    if (transfer->owns_type) REAL(Type_free)(&transfer->out.type);
    free(transfer);
    return true;
}

void ws_carry_pause(int socket) {
    poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, PAUSE_MILLISECONDS);
}

void ws_carry(const ws_collective *call, wiresum_comm *job) {
    /* A rank may be hours late for a blocking call. MPI waits for it, as it would without us. */
    REAL(Barrier)(call->comm);
    ws_transfer *transfer = ws_carry_start(call, job);
    for (int unused;;) {
        ws_carry_pause(job->socket);
        if (ws_carry_finish(transfer)) return;
        /* MPI moves its pending messages only within its own calls. */
        REAL(Iprobe)(0, UNUSED_TAG, ws_world.loopback, &unused, MPI_STATUS_IGNORE);
    }
}
