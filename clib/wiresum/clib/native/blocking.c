/* Each blocking collective is its non-blocking form and a wait. */
#include "wiresum.h"

static wiresum_status finish(wiresum_status started, wiresum_request **request) {
    return started ? started : wiresum_wait(*request);
}

wiresum_status wiresum_barrier(wiresum_comm *comm) {
    wiresum_request *request;
    return finish(wiresum_ibarrier(comm, &request), &request);
}

wiresum_status wiresum_allreduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                                 wiresum_type type, wiresum_op op, unsigned flags) {
    wiresum_request *request;
    return finish(wiresum_iallreduce(comm, in, out, count, type, op, flags, &request), &request);
}

wiresum_status wiresum_reduce(wiresum_comm *comm, const void *in, void *out, size_t count,
                              wiresum_type type, wiresum_op op, unsigned flags, int root) {
    wiresum_request *request;
    return finish(wiresum_ireduce(comm, in, out, count, type, op, flags, root, &request), &request);
}

wiresum_status wiresum_reduce_scatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                                      wiresum_type type, wiresum_op op, unsigned flags) {
    wiresum_request *request;
    return finish(wiresum_ireduce_scatter(comm, in, out, count, type, op, flags, &request),
                  &request);
}

wiresum_status wiresum_broadcast(wiresum_comm *comm, void *data, size_t count, wiresum_type type,
                                 int root) {
    wiresum_request *request;
    return finish(wiresum_ibroadcast(comm, data, count, type, root, &request), &request);
}

wiresum_status wiresum_allgather(wiresum_comm *comm, const void *in, void *out, size_t count,
                                 wiresum_type type) {
    wiresum_request *request;
    return finish(wiresum_iallgather(comm, in, out, count, type, &request), &request);
}

wiresum_status wiresum_alltoall(wiresum_comm *comm, const void *in, void *out, size_t count,
                                wiresum_type type) {
    wiresum_request *request;
    return finish(wiresum_ialltoall(comm, in, out, count, type, &request), &request);
}

wiresum_status wiresum_gather(wiresum_comm *comm, const void *in, void *out, size_t count,
                              wiresum_type type, int root) {
    wiresum_request *request;
    return finish(wiresum_igather(comm, in, out, count, type, root, &request), &request);
}

wiresum_status wiresum_scatter(wiresum_comm *comm, const void *in, void *out, size_t count,
                               wiresum_type type, int root) {
    wiresum_request *request;
    return finish(wiresum_iscatter(comm, in, out, count, type, root, &request), &request);
}
