/* Making and ending communicators. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"
#include "error.h"

enum { MOST_RANKS_LISTED = 1024, LONGEST_COUNTER_NAME = 64, LONGEST_OPTION = 16000 };

static wiresum_status make_sockets(int sockets[2]) {
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0) return WIRESUM_OK;
    return ws_fail(WIRESUM_ERROR, "cannot make a socket for the helper process: %m");
}

/* It waits in the socket until the helper has started. */
static wiresum_status send_option(int socket, const char *option) {
    size_t length = strlen(option);
    if (length <= LONGEST_OPTION && send(socket, option, length + 1, MSG_DONTWAIT) >= 0)
        return WIRESUM_OK;
    return ws_fail(WIRESUM_ERROR_INPUT, "there are too many options, or one has over %d bytes",
                   LONGEST_OPTION);
}

wiresum_status wiresum_init(const char *const *options, wiresum_comm **comm) {
    if (!comm) return ws_fail(WIRESUM_ERROR_INPUT, "the place for the communicator is NULL");
    *comm = NULL;
    int sockets[2];
    if (make_sockets(sockets)) return WIRESUM_ERROR;
    size_t count = 0;
    wiresum_status status = WIRESUM_OK;
    while (!status && options && options[count]) status = send_option(sockets[0], options[count++]);
    ws_process *process = status ? NULL : ws_process_start(count, sockets[1]);
    close(sockets[1]);
    if (process) return ws_channel_open(process, sockets[0], NULL, comm);
    close(sockets[0]);
    return status ? status : WIRESUM_ERROR;
}

wiresum_status wiresum_subgroup(wiresum_comm *comm, const int *ranks, size_t count,
                                wiresum_comm **subgroup) {
    return ws_subgroup(comm, ranks, count, 0, subgroup);
}

wiresum_status ws_subgroup(wiresum_comm *comm, const int *ranks, size_t count, uint64_t label,
                           wiresum_comm **subgroup) {
    if (!subgroup) return ws_fail(WIRESUM_ERROR_INPUT, "the place for the subgroup is NULL");
    *subgroup = NULL;
    wiresum_status status = ws_channel_check(comm);
    if (status) return status;
    if (!ranks) return ws_fail(WIRESUM_ERROR_INPUT, "the list of ranks is NULL");
    if (count > (size_t)MIN(comm->size, MOST_RANKS_LISTED))
        return ws_fail(WIRESUM_ERROR_INPUT, "a job of %d has no subgroup of %zu ranks", comm->size,
                       count);
    char fields[128 + MOST_RANKS_LISTED * sizeof "-2147483648,"];
    char *end = stpcpy(fields, "\"call\":\"subgroup\",\"ranks\":[");
    for (size_t i = 0; i < count; i++) end += sprintf(end, i ? ",%d" : "%d", ranks[i]);
    sprintf(end, "],\"label\":%" PRIu64, label);

    int sockets[2];
    if (make_sockets(sockets)) return WIRESUM_ERROR;
    status = ws_channel_ask(comm, fields, sockets[1], NULL);
    close(sockets[1]);
    if (!status)
        return ws_channel_open(ws_process_share(comm->process), sockets[0], comm, subgroup);
    close(sockets[0]);
    return status;
}

wiresum_status wiresum_close(wiresum_comm *comm) {
    if (!comm || !ws_process_is_ours(comm->process)) return WIRESUM_OK;
    wiresum_status status = ws_channel_ask(comm, "\"call\":\"close\"", -1, NULL);
    if (comm->is_aborted) status = WIRESUM_OK;
    ws_channel_free(comm);
    return status;
}

void wiresum_abort(wiresum_comm *comm) {
    if (!comm || !ws_process_is_ours(comm->process)) return;
    int interrupted_errno = errno;
    comm->is_aborted = true;
    shutdown(comm->socket, SHUT_RDWR);
    errno = interrupted_errno;
}

int wiresum_rank(const wiresum_comm *comm) { return comm ? comm->rank : -1; }

int wiresum_size(const wiresum_comm *comm) { return comm ? comm->size : -1; }

wiresum_status wiresum_counter(wiresum_comm *comm, const char *name, uint64_t *value) {
    wiresum_status status = ws_channel_check(comm);
    if (status) return status;
    if (!name || !value) return ws_fail(WIRESUM_ERROR_INPUT, "the counter's name or value is NULL");
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (name[length] || length > LONGEST_COUNTER_NAME)
        return ws_fail(WIRESUM_ERROR_INPUT, "no counter is named '%s'", name);
    char fields[64 + LONGEST_COUNTER_NAME];
    snprintf(fields, sizeof fields, "\"call\":\"counter\",\"name\":\"%s\"", name);
    return ws_channel_ask(comm, fields, -1, (int64_t *)value);
}
