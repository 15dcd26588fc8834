/* One rank of a job. Usage: scenarios NAME [OPTION]... */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wiresum.h>

#include "expect.h"

#define FAILS(call, status, words) EXPECT((call) == status && strstr(wiresum_last_error(), words))

static wiresum_comm *comm;
static int rank, size;

typedef struct {
    wiresum_request *request;
    int32_t *data;
    int count;
} sum;

static sum start_sum(wiresum_comm *on, int count) {
    sum started = {.data = malloc(count * sizeof(int32_t)), .count = count};
    for (int i = 0; i < count; i++) started.data[i] = count + i;
    OK(wiresum_iallreduce(on, started.data, started.data, count, WIRESUM_INT32, WIRESUM_SUM, 0,
                          &started.request));
    return started;
}

static void *finish_sum(void *argument) {
    sum *started = argument;
    OK(wiresum_wait(started->request));
    for (int i = 0; i < started->count; i++)
        EXPECT(started->data[i] == size * (started->count + i));
    free(started->data);
    return NULL;
}

static void check_sum(wiresum_comm *on, int count) {
    sum started = start_sum(on, count);
    finish_sum(&started);
}

/* More calls than the socket holds, and then a pipeline that wraps the ring and outgrows it. */
static void many_pending(void) {
    enum { MANY = 600, DEPTH = 3, STEPS = 24 };
    static sum sums[MANY];
    for (int i = 0; i < MANY; i++) sums[i] = start_sum(comm, i % 7);
    for (int i = MANY; i--;) finish_sum(&sums[i]);
    for (int i = 0; i < STEPS + DEPTH; i++) {
        if (i < STEPS) sums[i] = start_sum(comm, 30000 + 3001 * i + 20000 * (i % 3));
        if (i >= DEPTH) finish_sum(&sums[i - DEPTH]);
    }
}

static void *use_subgroup(void *subgroup) {
    for (int i = 0; i < 10; i++) check_sum(subgroup, 500);
    OK(wiresum_close(subgroup));
    return NULL;
}

static void threads(void) {
    enum { WAITERS = 8 };
    wiresum_comm *reversed;
    OK(wiresum_subgroup(comm, (int[]){1, 0}, 2, &reversed));
    EXPECT(wiresum_rank(reversed) == 1 - rank && wiresum_size(reversed) == 2);
    pthread_t threads[WAITERS + 1];
    sum sums[WAITERS];
    OK(pthread_create(&threads[WAITERS], NULL, use_subgroup, reversed));
    for (int i = 0; i < WAITERS; i++) {
        sums[i] = start_sum(comm, 5000 + i);
        OK(pthread_create(&threads[i], NULL, finish_sum, &sums[i]));
    }
    sum polled = start_sum(comm, 100);
    while (!wiresum_done(polled.request)) usleep(100);
    finish_sum(&polled);
    for (int i = 0; i <= WAITERS; i++) OK(pthread_join(threads[i], NULL));
}

static void ignore(int number) { (void)number; }

/* The test gives each rank a process group of its own. */
static void signals(void) {
    EXPECT(getpgrp() == getpid());
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGALRM};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        OK(sigaction(numbers[i], &(struct sigaction){.sa_handler = ignore}, NULL));
        OK(kill(0, numbers[i]));
    }
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
    check_sum(comm, 100000);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

static void forked_child(void) {
    sum pending = start_sum(comm, 1000);
    pid_t child = fork();
    if (child == 0) {
        FAILS(wiresum_barrier(comm), WIRESUM_ERROR_CLOSED, "forked child");
        FAILS(wiresum_wait(pending.request), WIRESUM_ERROR_CLOSED, "forked child");
        wiresum_abort(comm);
        _exit(wiresum_close(comm));
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    finish_sum(&pending);
}

static void bad_input(void) {
    const wiresum_status INPUT = WIRESUM_ERROR_INPUT;
    const wiresum_type FLOAT = WIRESUM_FLOAT32;
    const wiresum_op SUM = WIRESUM_SUM;
    float x[2] = {1, 2};
    uint64_t value;
    wiresum_comm *subgroup;
    FAILS(wiresum_allreduce(NULL, x, x, 1, FLOAT, SUM, 0), INPUT, "communicator is NULL");
    FAILS(wiresum_allreduce(comm, NULL, x, 1, FLOAT, SUM, 0), INPUT, "input of allreduce");
    FAILS(wiresum_allgather(comm, x, NULL, 1, FLOAT), INPUT, "output of allgather");
    FAILS(wiresum_allreduce(comm, x, x, 1, (int)SUM, (int)FLOAT, 0), INPUT, "not a wiresum_type");
    FAILS(wiresum_allreduce(comm, x, x, 1, FLOAT, 0, 0), INPUT, "not a wiresum_op");
    FAILS(wiresum_allreduce(comm, x, x, 1, FLOAT, SUM, 16), INPUT, "flags 0x10");
    FAILS(wiresum_allreduce(comm, x, x, 1, FLOAT, SUM, 4 | 8), INPUT, "with WIRESUM_LANES_8");
    FAILS(wiresum_allreduce(comm, x, x, 1, FLOAT, SUM, 3), INPUT, "cannot go with");
    FAILS(wiresum_allreduce(comm, x, x, 1, WIRESUM_BOOL, WIRESUM_AVG, 0), INPUT, "not defined");
    FAILS(wiresum_alltoall(comm, x, x, -1, FLOAT), INPUT, "cannot fit in memory");
    FAILS(wiresum_broadcast(comm, x, 1, FLOAT, size), INPUT, "root must be a rank");
    FAILS(wiresum_ibarrier(comm, NULL), INPUT, "request is NULL");
    FAILS(wiresum_wait(NULL), INPUT, "request is NULL");
    FAILS(wiresum_counter(comm, "bits_sent", &value), INPUT, "no counter is named 'bits_sent'");
    FAILS(wiresum_counter(comm, "\"", &value), INPUT, "no counter is named");
    FAILS(wiresum_subgroup(comm, (int[]){rank, rank}, 2, &subgroup), INPUT, "a rank twice");
    FAILS(wiresum_subgroup(comm, &rank, -1, &subgroup), INPUT, "has no subgroup");
    FAILS(wiresum_allreduce(comm, x, x, 1 + rank, FLOAT, SUM, 0), WIRESUM_ERROR_MISMATCH, "rank 1");
    EXPECT(x[0] == 1 && x[1] == 2);

    struct rlimit limit;
    OK(getrlimit(RLIMIT_FSIZE, &limit));
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, limit.rlim_max}));
    FAILS(wiresum_allreduce(comm, x, x, 1 << 30, FLOAT, SUM, 0), WIRESUM_ERROR, "cannot share");
    OK(setrlimit(RLIMIT_FSIZE, &limit));
}

static void everything(void) {
    bad_input();
    many_pending();
    threads();
    signals();
    forked_child();
    /* Closing finishes a call, and a subgroup outlives its parent. */
    wiresum_comm *subgroup;
    OK(wiresum_subgroup(comm, (int[]){0, 1}, 2, &subgroup));
    sum pending = start_sum(comm, 10000);
    OK(wiresum_close(comm));
    finish_sum(&pending);
    check_sum(subgroup, 10);
    OK(wiresum_close(subgroup));
    EXPECT(wait(NULL) == -1);
}

static void abort_comm(int number) {
    (void)number;
    wiresum_abort(comm);
}

/* Waits for a rank that never comes, while the test does something to it. It prints each status. */
static void stuck(void) {
    signal(SIGINT, abort_comm);
    wiresum_request *request;
    OK(wiresum_ibarrier(comm, &request));
    puts("waiting");
    fflush(stdout);
    wiresum_status status = wiresum_wait(request);
    printf("%d %s\n", status, wiresum_last_error());
    EXPECT(wiresum_barrier(comm) == status);
    wiresum_close(comm);
}

static void stuck_in_subgroup(void) {
    signal(SIGALRM, abort_comm);
    alarm(1);
    puts("waiting");
    fflush(stdout);
    wiresum_comm *subgroup;
    wiresum_status status = wiresum_subgroup(comm, (int[]){0, 1}, 2, &subgroup);
    printf("%d %s\n", status, wiresum_last_error());
    OK(wiresum_close(comm));
}

/* The child holds the library's socket open until its input ends. */
static void stuck_with_child(void) {
    if (fork() == 0) _exit(getchar());
    stuck();
}

int main(int count, char **arguments) {
    EXPECT(count > 1);
    wiresum_status status = wiresum_init((const char *const *)arguments + 2, &comm);
    if (status) {
        printf("%d %s\n", status, wiresum_last_error());
        return comm != NULL;
    }
    rank = wiresum_rank(comm);
    size = wiresum_size(comm);
    if (!strcmp(arguments[1], "everything")) everything();
    if (!strcmp(arguments[1], "stuck")) stuck();
    if (!strcmp(arguments[1], "stuck_in_subgroup")) stuck_in_subgroup();
    if (!strcmp(arguments[1], "stuck_with_child")) stuck_with_child();
}
