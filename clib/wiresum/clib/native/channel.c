#include "channel.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "error.h"

enum { HEARTBEAT = -1, SILENCE_SECONDS = 60, POLL_SECONDS = 1 };

typedef struct {
    int64_t status, values[2];
    char text[WS_MESSAGE_BYTES];
} reply;

struct wiresum_request {
    wiresum_comm *comm;
    wiresum_request *next;
    ws_block block;
    void *out;
    ws_span out_span;
    char *answer;
    wiresum_status status;
    int64_t values[2];
    char *text;
    atomic_bool is_done; /* From then on, `comm` may be gone. */
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static wiresum_status fail_with(wiresum_status status, const char *text) {
    return ws_fail(status, "%s", text ? text : "out of memory");
}

/* The functions from here to `progress` need the lock. */

static void enqueue(wiresum_comm *comm, wiresum_request *request) {
    if (comm->oldest) {
        comm->newest->next = request;
    } else {
        comm->oldest = request;
        comm->checked_at = now();
        comm->silence = 0;
    }
    comm->newest = request;
}

static void finish_oldest(wiresum_comm *comm, wiresum_status status, const char *text) {
    wiresum_request *request = comm->oldest;
    comm->oldest = request->next;
    request->status = status;
    if (status)
        request->text = strdup(text);
    else if (request->out)
        comm->copy_out(request->out, request->block.data + request->out_span.offset,
                       request->out_span.bytes);
    else if (request->answer)
        strcpy(request->answer, text);
    ws_ring_release(request->block);
    request->is_done = true;
}

/* Fails every pending and later call with this thread's latest error. */
static void break_off(wiresum_comm *comm, wiresum_status status) {
    if (!comm->failure) {
        comm->failure = status;
        comm->failure_text = strdup(wiresum_last_error());
        shutdown(comm->socket, SHUT_RDWR);
    }
    while (comm->oldest) finish_oldest(comm, status, wiresum_last_error());
}

static void hang_up(wiresum_comm *comm) {
    break_off(comm, comm->is_aborted ? ws_fail(WIRESUM_ERROR_CLOSED, "the communicator was aborted")
                                     : ws_process_explain(comm->process));
}

/* A long gap between two checks counts little, since the whole job may have been suspended. */
static void count_silence(wiresum_comm *comm) {
    double time = now();
    comm->silence += MIN(time - comm->checked_at, 2 * POLL_SECONDS);
    comm->checked_at = time;
    if (comm->silence < SILENCE_SECONDS) return;
    ws_process_kill(comm->process);
    break_off(comm, ws_fail(WIRESUM_ERROR_DEADLINE,
                            "the helper process gave no sign of life for %d s, and was killed",
                            SILENCE_SECONDS));
}

static void read_replies(wiresum_comm *comm) {
    while (comm->oldest) {
        reply message;
        ssize_t length = recv(comm->socket, &message, sizeof message - 1, MSG_DONTWAIT);
        if (comm->parent && comm->parent->is_aborted) comm->is_aborted = true;
        if (comm->is_aborted) return hang_up(comm);
        if (length < 0 && errno == EAGAIN) return count_silence(comm);
        if (length < (ssize_t)offsetof(reply, text)) return hang_up(comm);
        ((char *)&message)[length] = '\0';
        comm->silence = 0;
        if (message.status == HEARTBEAT) continue;
        memcpy(comm->oldest->values, message.values, sizeof message.values);
        finish_oldest(comm, (wiresum_status)message.status, message.text);
    }
}

/* Waits a while for a reply or for `events`. One thread polls, and the others wait for that one. */
static void progress(wiresum_comm *comm, short events) {
    if (comm->is_polling) {
        pthread_cond_wait(&comm->polled, &comm->lock);
        return;
    }
    comm->is_polling = true;
    pthread_mutex_unlock(&comm->lock);
    poll(&(struct pollfd){.fd = comm->socket, .events = POLLIN | events}, 1, POLL_SECONDS * 1000);
    pthread_mutex_lock(&comm->lock);
    comm->is_polling = false;
    read_replies(comm);
    pthread_cond_broadcast(&comm->polled);
}

/* Returns an errno. */
static int send_request(int socket, const char *fields, size_t offset, int file) {
    char opening[48];
    struct iovec parts[] = {
        {opening, (size_t)snprintf(opening, sizeof opening, "{\"offset\":%zu,", offset)},
        {(void *)fields, strlen(fields)},
        {"}", 1},
    };
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = sizeof parts / sizeof *parts};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof file)] = {0};
    if (file >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof file);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &file, sizeof file);
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* With the lock held. If it cannot be sent, the request ends with the reason. */
static void post(wiresum_comm *comm, wiresum_request *request, const char *fields, int file) {
    enqueue(comm, request);
    while (!request->is_done) {
        errno = send_request(comm->socket, fields, request->block.offset, file);
        if (!errno) return;
        if (errno == EAGAIN)
            progress(comm, POLLOUT);
        else if (errno == EPIPE || errno == ECONNRESET)
            hang_up(comm);
        else
            break_off(comm, ws_fail(WIRESUM_ERROR, "cannot write to the helper process: %m"));
    }
}

/* Frees the request's text, but not the request. */
static wiresum_status await(wiresum_request *request) {
    if (!request->is_done) {
        wiresum_comm *comm = request->comm;
        wiresum_status status = ws_channel_check(comm);
        if (status) return status;
        pthread_mutex_lock(&comm->lock);
        while (!request->is_done) progress(comm, 0);
        pthread_mutex_unlock(&comm->lock);
    }
    if (request->status) fail_with(request->status, request->text);
    free(request->text);
    return request->status;
}

/* `file` is for a call without a block, since a call with one may need to send a new ring. */
static wiresum_status start(wiresum_comm *comm, const ws_call *call, int file,
                            wiresum_request *request) {
    *request = (wiresum_request){
        .comm = comm, .out = call->out, .out_span = call->out_span, .answer = call->answer};
    int memfd = -1;
    pthread_mutex_lock(&comm->sending);
    pthread_mutex_lock(&comm->lock);
    wiresum_status status = comm->failure ? fail_with(comm->failure, comm->failure_text) : 0;
    if (!status && call->bytes)
        status = ws_ring_take(&comm->ring, call->bytes, &request->block, &memfd);
    if (!status) {
        if (call->in)
            comm->copy_in(request->block.data + call->in_span.offset, call->in,
                          call->in_span.bytes);
        post(comm, request, call->fields, memfd >= 0 ? memfd : file);
    }
    pthread_mutex_unlock(&comm->lock);
    pthread_mutex_unlock(&comm->sending);
    if (memfd >= 0) close(memfd);
    return status;
}

wiresum_status ws_channel_check(const wiresum_comm *comm) {
    if (!comm) return ws_fail(WIRESUM_ERROR_INPUT, "the communicator is NULL");
    if (ws_process_is_ours(comm->process)) return WIRESUM_OK;
    return ws_fail(WIRESUM_ERROR_CLOSED, "a forked child cannot use its parent's communicator");
}

wiresum_status ws_channel_start(wiresum_comm *comm, const ws_call *call, wiresum_request **result) {
    wiresum_request *request = malloc(sizeof *request);
    wiresum_status status = request ? start(comm, call, -1, request) : fail_with(WIRESUM_ERROR, 0);
    if (status)
        free(request);
    else
        *result = request;
    return status;
}

wiresum_status ws_channel_ask(wiresum_comm *comm, const char *fields, int file, int64_t *value) {
    wiresum_request request;
    wiresum_status status = start(comm, &(ws_call){.fields = fields}, file, &request);
    if (!status) status = await(&request);
    if (!status && value) *value = request.values[0];
    return status;
}

wiresum_status ws_channel_open(ws_process *process, int socket, const wiresum_comm *parent,
                               wiresum_comm **result) {
    wiresum_comm *comm = malloc(sizeof *comm);
    if (!comm) {
        close(socket);
        ws_process_release(process);
        return fail_with(WIRESUM_ERROR, NULL);
    }
    *comm = (wiresum_comm){
        .process = process,
        .socket = socket,
        .copy_in = memcpy,
        .copy_out = memcpy,
        .parent = parent,
        .sending = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .polled = PTHREAD_COND_INITIALIZER,
    };
    wiresum_request joining = {.comm = comm};
    enqueue(comm, &joining);
    wiresum_status status = await(&joining);
    if (status) {
        ws_channel_free(comm);
        return status;
    }
    comm->parent = NULL;
    comm->rank = (int)joining.values[0];
    comm->size = (int)joining.values[1];
    *result = comm;
    return WIRESUM_OK;
}

void ws_channel_free(wiresum_comm *comm) {
    close(comm->socket);
    ws_process_release(comm->process);
    ws_ring_retire(comm->ring);
    free(comm->failure_text);
    free(comm);
}

int wiresum_done(wiresum_request *request) {
    if (!request || request->is_done || ws_channel_check(request->comm)) return 1;
    wiresum_comm *comm = request->comm;
    pthread_mutex_lock(&comm->lock);
    /* A thread that is polling must find its reply still there, or it would sleep on. */
    if (!comm->is_polling) read_replies(comm);
    pthread_mutex_unlock(&comm->lock);
    return request->is_done;
}

wiresum_status wiresum_wait(wiresum_request *request) {
    if (!request) return ws_fail(WIRESUM_ERROR_INPUT, "the request is NULL");
    wiresum_status status = await(request);
    free(request);
    return status;
}
