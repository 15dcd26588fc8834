#include "pending.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "channel.h"

typedef struct pending {
    ws_transfer *transfer;
    MPI_Request request;
    struct pending *next;
} pending;

/* The calls of one group, which end in order. Only the oldest need be asked. */
typedef struct queue {
    ws_group *group;
    pending *oldest, *newest;
    struct queue *next;
} queue;

static queue *_Atomic queues;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int describe(void *extra, MPI_Status *status) {
    (void)extra;
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    REAL(Status_set_elements)(status, MPI_BYTE, 0);
    return REAL(Status_set_cancelled)(status, false);
}

static int free_nothing(void *extra) { return (void)extra, MPI_SUCCESS; }

static int cancel_nothing(void *extra, int is_done) { return (void)is_done, free_nothing(extra); }

void ws_pending_add(ws_transfer *transfer, ws_group *group, MPI_Request *request) {
    if (REAL(Grequest_start)(describe, free_nothing, cancel_nothing, NULL, request))
        ws_abort("MPI has no room for another request");
    pending *call = ws_allocate(1, sizeof *call);
    *call = (pending){transfer, *request, NULL};
    pthread_mutex_lock(&lock);
    queue *own = queues;
    while (own && own->group != group) own = own->next;
    if (own) {
        own->newest = own->newest->next = call;
    } else {
        own = ws_allocate(1, sizeof *own);
        *own = (queue){group, call, call, queues};
        group->users++;
        queues = own;
    }
    pthread_mutex_unlock(&lock);
}

/* With the lock held. Returns what is left of the list that starts with `first`. */
static queue *collect_from(queue *first) {
    for (queue **link = &first, *each; (each = *link);) {
        for (pending *call; (call = each->oldest) && ws_carry_finish(call->transfer); free(call)) {
            REAL(Grequest_complete)(call->request);
            each->oldest = call->next;
        }
        if (each->oldest) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        ws_group_release(each->group);
        free(each);
    }
    return first;
}

/* Completes the requests whose calls have ended, unless another thread is doing so. */
static void collect(void) {
    if (ws_carry_is_copying() || pthread_mutex_trylock(&lock)) return;
    queues = collect_from(queues);
    pthread_mutex_unlock(&lock);
}

/* Spinning would starve a helper that shares the core, but sleeping would delay MPI's own messages.
 * So a wait sleeps only while it includes the oldest call of some group. */
static void give_way(int count, const MPI_Request *requests) {
    if (ws_carry_is_copying() || pthread_mutex_trylock(&lock)) return (void)sched_yield();
    int socket = -1;
    for (queue *each = queues; each; each = each->next)
        for (int i = 0; i < count; i++)
            if (requests[i] == each->oldest->request) socket = each->group->job->socket;
    pthread_mutex_unlock(&lock);
    socket < 0 ? (void)sched_yield() : ws_carry_pause(socket);
}

#define TEST(name, parameters, arguments)                                                          \
    REPLACE(name, UNPACK parameters) {                                                             \
        if (queues) collect();                                                                     \
        return REAL(name) arguments;                                                               \
    }

/* While any call is pending, a wait is a loop round `test`, which may set `flag`. */
#define WAIT(name, parameters, arguments, count, requests, test, is_done)                          \
    REPLACE(name, UNPACK parameters) {                                                             \
        for (int flag = false; queues; give_way(count, requests)) {                                \
            collect();                                                                             \
            int error = test;                                                                      \
            if (error || flag || is_done) return error;                                            \
        }                                                                                          \
        return REAL(name) arguments;                                                               \
    }

/* clang-format off */
TEST(Test, (MPI_Request *request, int *flag, MPI_Status *status), (request, flag, status))
TEST(Testall, (int count, MPI_Request requests[], int *flag, MPI_Status *statuses),
     (count, requests, flag, statuses))
TEST(Testany, (int count, MPI_Request requests[], int *index, int *flag, MPI_Status *status),
     (count, requests, index, flag, status))
TEST(Testsome, (int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses),
     (count, requests, done, indices, statuses))
TEST(Request_get_status, (MPI_Request request, int *flag, MPI_Status *status),
     (request, flag, status))
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
TEST(Request_get_status_all,
     (int count, const MPI_Request requests[], int *flag, MPI_Status *statuses),
     (count, requests, flag, statuses))
TEST(Request_get_status_any,
     (int count, const MPI_Request requests[], int *index, int *flag, MPI_Status *status),
     (count, requests, index, flag, status))
TEST(Request_get_status_some,
     (int count, const MPI_Request requests[], int *done, int indices[], MPI_Status *statuses),
     (count, requests, done, indices, statuses))
#endif

WAIT(Wait, (MPI_Request *request, MPI_Status *status), (request, status),
     1, request, REAL(Test)(request, &flag, status), false)
WAIT(Waitall, (int count, MPI_Request requests[], MPI_Status *statuses),
     (count, requests, statuses),
     count, requests, REAL(Testall)(count, requests, &flag, statuses), false)
WAIT(Waitany, (int count, MPI_Request requests[], int *index, MPI_Status *status),
     (count, requests, index, status),
     count, requests, REAL(Testany)(count, requests, index, &flag, status), false)
WAIT(Waitsome, (int count, MPI_Request requests[], int *done, int indices[], MPI_Status *statuses),
     (count, requests, done, indices, statuses),
     count, requests, REAL(Testsome)(count, requests, done, indices, statuses), *done != 0)
