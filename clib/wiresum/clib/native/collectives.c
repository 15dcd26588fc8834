/* Lays each collective's buffers out in shared memory, and words it as a call of the Python API.
 * Only what would make the copying unsafe is checked here. Python checks the rest. */
#include <stdio.h>
#include <sys/param.h>

#include "channel.h"
#include "error.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static const struct {
    const char *name; /* NumPy's. */
    size_t bytes;
} TYPES[] = {
    [WIRESUM_BOOL] = {"bool", 1},
    [WIRESUM_INT8] = {"int8", 1},
    [WIRESUM_UINT8] = {"uint8", 1},
    [WIRESUM_INT16] = {"int16", 2},
    [WIRESUM_UINT16] = {"uint16", 2},
    [WIRESUM_INT32] = {"int32", 4},
    [WIRESUM_UINT32] = {"uint32", 4},
    [WIRESUM_INT64] = {"int64", 8},
    [WIRESUM_UINT64] = {"uint64", 8},
    [WIRESUM_FLOAT16] = {"float16", 2},
    [WIRESUM_BFLOAT16] = {"bfloat16", 2},
    [WIRESUM_FLOAT32] = {"float32", 4},
    [WIRESUM_FLOAT64] = {"float64", 8},
    [WIRESUM_LONG_DOUBLE] = {"longdouble", sizeof(long double)},
    [WIRESUM_COMPLEX64] = {"complex64", 8},
    [WIRESUM_COMPLEX128] = {"complex128", 16},
};
static const char *const OPERATORS[] = {"sum", "avg", "min", "max", "prod"};

/* A tensor's place in the call's block, in parts of `count` elements. With no parts, it is None. */
typedef struct {
    int first, parts;
} place;

typedef struct {
    wiresum_op op;
    unsigned flags;
} reduction;

typedef struct {
    const char *name;
    const void *in;
    void *out;
    place input, output;
    bool is_one_tensor; /* Python's call works in place, and takes no `out`. */
    size_t count;
    wiresum_type type;
    const reduction *reduction; /* NULL if the call has none, like the next. */
    const int *root;
} collective;

static wiresum_status check_reduction(reduction given) {
    const unsigned both = WIRESUM_EXACT | WIRESUM_FIXED_POINT;
    const unsigned narrow = WIRESUM_LANES_16 | WIRESUM_LANES_8;
    if ((size_t)given.op - WIRESUM_SUM >= LENGTH(OPERATORS))
        return ws_fail(WIRESUM_ERROR_INPUT, "%d is not a wiresum_op", (int)given.op);
    if (given.flags & ~(both | narrow))
        return ws_fail(WIRESUM_ERROR_INPUT, "the flags %#x are not all known", given.flags);
    if ((given.flags & both) == both)
        return ws_fail(WIRESUM_ERROR_INPUT, "WIRESUM_EXACT cannot go with WIRESUM_FIXED_POINT");
    if ((given.flags & narrow) == narrow)
        return ws_fail(WIRESUM_ERROR_INPUT, "WIRESUM_LANES_16 cannot go with WIRESUM_LANES_8");
    return WIRESUM_OK;
}

static wiresum_status check(const collective *call, size_t parts) {
    if ((size_t)call->type >= LENGTH(TYPES) || !TYPES[call->type].name)
        return ws_fail(WIRESUM_ERROR_INPUT, "%d is not a wiresum_type", (int)call->type);
    if (call->count > PTRDIFF_MAX / TYPES[call->type].bytes / parts)
        return ws_fail(WIRESUM_ERROR_INPUT, "a count of %zu cannot fit in memory", call->count);
    if (call->count && call->input.parts && !call->in)
        return ws_fail(WIRESUM_ERROR_INPUT, "the input of %s is NULL", call->name);
    if (call->count && call->output.parts && !call->out)
        return ws_fail(WIRESUM_ERROR_INPUT, "the output of %s is NULL", call->name);
    return call->reduction ? check_reduction(*call->reduction) : WIRESUM_OK;
}

static char *print_tensor(char *end, place tensor, size_t count) {
    if (!tensor.parts) return end + sprintf(end, "null");
    return end + sprintf(end, "[%zu,%zu]", tensor.first * count, tensor.parts * count);
}

static void describe(const collective *call, char *end) {
    end += sprintf(end, "\"call\":\"%s\",\"type\":\"%s\",\"tensors\":[", call->name,
                   TYPES[call->type].name);
    if (call->is_one_tensor) {
        end = print_tensor(end, (place){0, 1}, call->count);
    } else {
        end = print_tensor(end, call->input, call->count);
        *end++ = ',';
        end = print_tensor(end, call->output, call->count);
    }
    end += sprintf(end, "]");
    if (call->root) end += sprintf(end, ",\"root\":%d", *call->root);
    if (!call->reduction) return;
    unsigned flags = call->reduction->flags;
    end += sprintf(end, ",\"op\":\"%s\"", OPERATORS[call->reduction->op - WIRESUM_SUM]);
    if (flags & WIRESUM_EXACT) end += sprintf(end, ",\"exact\":true");
    if (flags & WIRESUM_FIXED_POINT) end += sprintf(end, ",\"exact\":false");
    if (flags & (WIRESUM_FIXED_POINT | WIRESUM_LANES_16 | WIRESUM_LANES_8))
        sprintf(end, ",\"lanes\":%d",
                flags & WIRESUM_LANES_8    ? 8
                : flags & WIRESUM_LANES_16 ? 16
                                           : 32);
}

static wiresum_status prepare(wiresum_comm *comm, wiresum_request **request) {
    if (!request) return ws_fail(WIRESUM_ERROR_INPUT, "the place for the request is NULL");
    *request = NULL;
    return ws_channel_check(comm);
}

static wiresum_status start(wiresum_comm *comm, collective call, wiresum_request **request) {
    place in = call.input, out = call.output;
    size_t parts = MAX(in.first + in.parts, out.first + out.parts);
    wiresum_status status = prepare(comm, request);
    if (status || (status = check(&call, parts))) return status;
    char fields[512];
    describe(&call, fields);
    size_t part = call.count * TYPES[call.type].bytes;
    ws_call laid_out = {
        .fields = fields,
        .bytes = parts * part,
        .in = part && in.parts ? call.in : NULL,
        .out = part && out.parts ? call.out : NULL,
        .in_span = {in.first * part, in.parts * part},
        .out_span = {out.first * part, out.parts * part},
    };
    return ws_channel_start(comm, &laid_out, request);
}

static collective lay_out(const char *name, const void *in, place input, void *out, place output,
                          size_t count, wiresum_type type) {
    return (collective){name, in, out, input, output, .count = count, .type = type};
}

static const place NOWHERE = {0, 0}, ALONE = {0, 1};

/* A rank's own part lies within the whole, where Python need not copy it. */
static place own(const wiresum_comm *comm) { return (place){wiresum_rank(comm), 1}; }

static place whole(const wiresum_comm *comm) { return (place){0, wiresum_size(comm)}; }

wiresum_status wiresum_ibarrier(wiresum_comm *comm, wiresum_request **request) {
    wiresum_status status = prepare(comm, request);
    if (status) return status;
    return ws_channel_start(comm, &(ws_call){.fields = "\"call\":\"barrier\""}, request);
}

wiresum_status wiresum_iallreduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                                  wiresum_type type, wiresum_op op, unsigned flags,
                                  wiresum_request **request) {
    collective call = lay_out("allreduce", in, ALONE, out, ALONE, count, type);
    call.is_one_tensor = true;
    call.reduction = &(reduction){op, flags};
    return start(comm, call, request);
}

wiresum_status wiresum_ireduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                               wiresum_type type, wiresum_op op, unsigned flags, int root,
                               wiresum_request **request) {
    bool is_root = wiresum_rank(comm) == root;
    collective call = lay_out("reduce", in, ALONE, out, is_root ? ALONE : NOWHERE, count, type);
    call.is_one_tensor = true;
    call.reduction = &(reduction){op, flags};
    call.root = &root;
    return start(comm, call, request);
}

wiresum_status wiresum_ireduce_scatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                                       wiresum_type type, wiresum_op op, unsigned flags,
                                       wiresum_request **request) {
    collective call = lay_out("reduce_scatter", in, whole(comm), out, own(comm), count, type);
    call.reduction = &(reduction){op, flags};
    return start(comm, call, request);
}

wiresum_status wiresum_ibroadcast(wiresum_comm *comm, void *data, size_t count, wiresum_type type,
                                  int root, wiresum_request **request) {
    bool is_root = wiresum_rank(comm) == root;
    collective call = lay_out("broadcast", data, is_root ? ALONE : NOWHERE, data,
                              is_root ? NOWHERE : ALONE, count, type);
    call.is_one_tensor = true;
    call.root = &root;
    return start(comm, call, request);
}

wiresum_status wiresum_iallgather(wiresum_comm *comm, const void *in, void *out, size_t count,
                                  wiresum_type type, wiresum_request **request) {
    collective call = lay_out("allgather", in, own(comm), out, whole(comm), count, type);
    return start(comm, call, request);
}

wiresum_status wiresum_ialltoall(wiresum_comm *comm, const void *in, void *out, size_t count,
                                 wiresum_type type, wiresum_request **request) {
    int size = wiresum_size(comm);
    collective call = lay_out("alltoall", in, whole(comm), out, (place){size, size}, count, type);
    return start(comm, call, request);
}

wiresum_status wiresum_igather(wiresum_comm *comm, const void *in, void *out, size_t count,
                               wiresum_type type, int root, wiresum_request **request) {
    bool is_root = wiresum_rank(comm) == root;
    collective call = lay_out("gather", in, is_root ? own(comm) : ALONE, out,
                              is_root ? whole(comm) : NOWHERE, count, type);
    call.root = &root;
    return start(comm, call, request);
}

wiresum_status wiresum_iscatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                                wiresum_type type, int root, wiresum_request **request) {
    bool is_root = wiresum_rank(comm) == root;
    collective call = lay_out("scatter", in, is_root ? whole(comm) : NOWHERE, out,
                              is_root ? own(comm) : ALONE, count, type);
    call.root = &root;
    return start(comm, call, request);
}
