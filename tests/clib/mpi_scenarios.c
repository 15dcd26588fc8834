/* An MPI program that knows nothing of wiresum. Its argument names a scenario.
 *
 * Rank 0 prints a digest of all ranks' results for each case, to compare with that of MPI alone. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define WORLD MPI_COMM_WORLD
/* Makes a call in its blocking form, or in the other. */
#define EITHER(blocks, blocking, non_blocking, ...)                                                \
    do {                                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        OK(blocks ? blocking(__VA_ARGS__) : non_blocking(__VA_ARGS__, &request));                  \
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));                                                 \
    } while (0)

enum { COUNT = 1201, MOST_RANKS = 8, ROOM = 4 * MOST_RANKS * COUNT, LARGE = 1 << 18 };

static int rank, size;
static int in[ROOM] __attribute__((aligned(16))), out[ROOM] __attribute__((aligned(16)));
static int large[2][LARGE];

static void fill(void) {
    for (int i = 0; i < ROOM; i++) in[i] = 7 * i + rank, out[i] = 1000 * rank - i;
}

static void show(const char *name, int variant) {
    uint64_t digest = rank, all[MOST_RANKS];
    for (int i = 0; i < ROOM; i++) digest = (digest * 1099511628211u + in[i]) * 31 + out[i];
    OK(MPI_Gather(&digest, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, 0, WORLD));
    for (int other = 1; other < size && !rank; other++) digest = digest * 33 + all[other];
    if (!rank) printf("%s %d: %016llx\n", name, variant, (unsigned long long)digest);
    fill();
}

static void each_collective(MPI_Comm comm, const char *name) {
    int own, ranks, counts[MOST_RANKS];
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &ranks);
    for (int i = 0; i < ranks; i++) counts[i] = COUNT;
    for (int variant = 0; variant < 4; variant++) {
        int blocks = variant < 2, is_in_place = variant % 2;
        /* MPICH 4.0 crashes on a blocking reduction in place at any other root. */
        int root = variant == 1 ? 0 : ranks - 1;
        void *given = is_in_place ? MPI_IN_PLACE : in;
        EITHER(blocks, MPI_Allreduce, MPI_Iallreduce, given, out, COUNT, MPI_INT, MPI_SUM, comm);
        show(name, variant);
        EITHER(blocks, MPI_Reduce, MPI_Ireduce, own == root ? given : in, own == root ? out : NULL,
               COUNT, MPI_INT, MPI_SUM, root, comm);
        show(name, variant);
        EITHER(blocks, MPI_Bcast, MPI_Ibcast, out, COUNT, MPI_INT, root, comm);
        show(name, variant);
        EITHER(blocks, MPI_Allgather, MPI_Iallgather, given, is_in_place ? 0 : COUNT,
               is_in_place ? MPI_DATATYPE_NULL : MPI_INT, out, COUNT, MPI_INT, comm);
        show(name, variant);
        EITHER(blocks, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, given, out, COUNT,
               MPI_INT, MPI_SUM, comm);
        memset(out + COUNT, 0, sizeof out - COUNT * sizeof *out); /* MPI may leave anything. */
        show(name, variant);
        EITHER(blocks, MPI_Reduce_scatter, MPI_Ireduce_scatter, given, out, counts, MPI_INT,
               MPI_MAX, comm);
        memset(out + COUNT, 0, sizeof out - COUNT * sizeof *out);
        show(name, variant);
    }
}

static void communicators(void) {
    MPI_Comm reversed, uneven;
    each_collective(WORLD, "world");
    OK(MPI_Comm_split(WORLD, 0, -rank, &reversed));
    each_collective(reversed, "reversed");
    OK(MPI_Comm_split(WORLD, rank == 1, rank, &uneven)); /* It is never freed. */
    each_collective(uneven, "uneven");
    OK(MPI_Comm_free(&reversed));
}

/* The values are small whole numbers, whose sum is the same in any order. */
#define EACH_OPERATOR(type, datatype, operators)                                                   \
    for (int op = 0; op < operators; op++) {                                                       \
        for (int i = 0; i < 2 * COUNT; i++) {                                                      \
            type value = (type)((i + 2 * rank) % 6 - 2 + ((type) - 1 > 0 ? 2 : 0));                \
            memcpy((char *)in + i * sizeof value, &value, sizeof value);                           \
        }                                                                                          \
        OK(MPI_Allreduce(in, out, COUNT, datatype, ops[op], WORLD));                               \
        show(#datatype, op);                                                                       \
    }

static void types(void) {
    MPI_Op ops[] = {MPI_SUM, MPI_MIN, MPI_MAX, MPI_PROD};
    EACH_OPERATOR(signed char, MPI_SIGNED_CHAR, 4)
    EACH_OPERATOR(short, MPI_SHORT, 4)
    EACH_OPERATOR(unsigned short, MPI_UNSIGNED_SHORT, 4)
    EACH_OPERATOR(unsigned, MPI_UNSIGNED, 4)
    EACH_OPERATOR(long, MPI_LONG, 4)
    EACH_OPERATOR(uint64_t, MPI_UINT64_T, 4)
    EACH_OPERATOR(float, MPI_FLOAT, 4)
    EACH_OPERATOR(double, MPI_DOUBLE, 4)
    EACH_OPERATOR(float, MPI_C_FLOAT_COMPLEX, 1)
    EACH_OPERATOR(double, MPI_C_DOUBLE_COMPLEX, 1)
}

/* Ranks may describe the same data differently, and may free a datatype that is still in use. */
static void layouts(void) {
    for (int variant = 0; variant < 4; variant++) {
        MPI_Datatype spaced, absolute;
        MPI_Aint address;
        MPI_Request request;
        OK(MPI_Type_vector(COUNT, 1, 2, MPI_INT, &spaced));
        OK(MPI_Get_address(out + 5, &address));
        OK(MPI_Type_create_hindexed(1, (int[]){COUNT}, &address, MPI_INT, &absolute));
        OK(MPI_Type_commit(&spaced) || MPI_Type_commit(&absolute));
        int count = rank == 1 ? COUNT : 1;
        MPI_Datatype type = rank == 1 ? MPI_INT : spaced;
        if (variant < 2)
            OK(MPI_Ibcast(rank ? out : MPI_BOTTOM, count, rank ? type : absolute, variant, WORLD,
                          &request));
        else
            OK(MPI_Iallgather(variant == 2 ? in : MPI_IN_PLACE, 1, spaced, out, count, type, WORLD,
                              &request));
        OK(MPI_Type_free(&spaced) || MPI_Type_free(&absolute));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        show("layouts", variant);
    }
}

static void only_mpi(void) {
    int counts[MOST_RANKS];
    for (int i = 0; i < size; i++) counts[i] = COUNT - i;
    OK(MPI_Reduce_scatter(in, out, counts, MPI_INT, MPI_SUM, WORLD));
    show("uneven parts", 0);
    OK(MPI_Allreduce(in, out, COUNT, MPI_INT, MPI_BXOR, WORLD));
    show("xor", 0);
    OK(MPI_Allreduce(in, out, COUNT, MPI_2INT, MPI_MAXLOC, WORLD));
    show("location", 0);
    MPI_Comm side, bridge;
    OK(MPI_Comm_split(WORLD, rank > 0, rank, &side));
    OK(MPI_Intercomm_create(side, 0, WORLD, !rank, 0, &bridge));
    OK(MPI_Allreduce(in, out, COUNT, MPI_INT, MPI_SUM, bridge));
    show("intercommunicator", 0);
    OK(MPI_Comm_set_errhandler(side, MPI_ERRORS_RETURN));
    EXPECT(MPI_Bcast(out, COUNT, MPI_INT, size, side) != MPI_SUCCESS);
    OK(MPI_Comm_free(&bridge) || MPI_Comm_free(&side));
}

/* Returns how many of the requests it completed. */
static int complete_some(int way, int count, MPI_Request *requests) {
    int flag = 1, index, done = count, indices[count];
    MPI_Status statuses[count];
    switch (way) {
    case 0: OK(MPI_Waitall(count, requests, statuses)); break;
    case 1: OK(MPI_Testall(count, requests, &flag, statuses)); break;
    case 2: OK(MPI_Waitsome(count, requests, &done, indices, statuses)); break;
    case 3: OK(MPI_Testsome(count, requests, &done, indices, statuses)); break;
    case 4: OK(MPI_Waitany(count, requests, &index, statuses)); return 1;
    case 5: OK(MPI_Testany(count, requests, &index, &flag, statuses)); return flag;
    default:
        for (index = 0; requests[index] == MPI_REQUEST_NULL;) index++;
        OK(MPI_Request_get_status(requests[index], &flag, statuses));
        if (flag) OK(MPI_Test(&requests[index], &flag, statuses));
        return flag;
    }
    return flag ? done : 0;
}

/* Ours mix with MPI's own, and ranks start calls on two communicators in different orders. */
static void completions(void) {
    MPI_Comm comms[2] = {WORLD};
    OK(MPI_Comm_dup(WORLD, &comms[1]));
    for (int way = 0; way < 7; way++) {
        MPI_Request requests[6];
        for (int i = 0; i < 4; i++) {
            int place = i ^ (rank % 2);
            OK(MPI_Iallreduce(in + place, out + place * COUNT, COUNT, MPI_INT, MPI_SUM,
                              comms[place % 2], &requests[i]));
        }
        OK(MPI_Irecv(out + 4 * COUNT, 9, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[4]));
        OK(MPI_Isend(in, 9, MPI_INT, (rank + 1) % size, 0, WORLD, &requests[5]));
        if (way == 6) OK(MPI_Comm_free(&comms[1]));
        for (int done = 0; done < 6; usleep(100)) done += complete_some(way, 6, requests);
        show("completions", way);
    }
}

/* Each step would deadlock if a start waited, or if a wait stopped MPI's own messages. */
static void progress(void) {
    MPI_Comm fresh;
    MPI_Request request = MPI_REQUEST_NULL;
    /* This leaves no chance to join before the first call. */
    OK(MPI_Comm_idup(WORLD, &fresh, &request) || MPI_Wait(&request, MPI_STATUS_IGNORE));
    for (int blocks = 0; blocks < 2; blocks++) {
        if (rank == 1) OK(MPI_Recv(large[1], LARGE, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE));
        MPI_Request sum = MPI_REQUEST_NULL;
        if (!blocks) OK(MPI_Iallreduce(in, out, COUNT, MPI_INT, MPI_SUM, fresh, &sum));
        if (rank == 0) OK(MPI_Isend(large[0], LARGE, MPI_INT, 1, 0, WORLD, &request));
        if (blocks) OK(MPI_Allreduce(in, out, COUNT, MPI_INT, MPI_SUM, fresh));
        OK(MPI_Wait(&sum, MPI_STATUS_IGNORE) || MPI_Wait(&request, MPI_STATUS_IGNORE));
        show("progress", blocks);
    }
    OK(MPI_Iallreduce(in, out, COUNT, MPI_INT, MPI_SUM, fresh, &request));
    if (rank == 1) OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (rank == 0) OK(MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD));
    show("progress", 2);
    OK(MPI_Comm_free(&fresh));
}

static void *sum_in_thread(void *pointer) {
    MPI_Comm comm = *(MPI_Comm *)pointer;
    int values[COUNT], mark = 0;
    char name[MPI_MAX_OBJECT_NAME];
    OK(MPI_Comm_get_name(comm, name, &mark));
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < COUNT; i++) values[i] = mark + round + i;
        EITHER(round % 2 == 0, MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, values, COUNT, MPI_INT,
               MPI_SUM, comm);
        for (int i = 0; i < COUNT; i++) EXPECT(values[i] == size * (mark + round + i));
    }
    return NULL;
}

static void threads(void) {
    MPI_Comm comms[3];
    pthread_t started[3];
    for (int i = 0; i < 3; i++) {
        MPI_Request request;
        OK(MPI_Comm_idup(WORLD, &comms[i], &request) || MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(MPI_Comm_set_name(comms[i], &"abc"[i]));
    }
    for (int i = 0; i < 3; i++)
        OK(pthread_create(&started[i], NULL, sum_in_thread, &comms[(i + rank) % 3]));
    for (int i = 0; i < 3; i++) OK(pthread_join(started[i], NULL));
}

/* Fixed point loses a small value beside a large one. */
static void magnitudes(void) {
    float values[COUNT] = {1e12f, 0.25f};
    OK(MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, WORLD));
    if (!rank) printf("%g\n", values[1]);
}

static void children(void) { OK(rank ? 0 : system("echo \"[$LD_PRELOAD]\"")); }

/* Enough of each kind for every rule of choice to show in the report. */
static void traffic(void) {
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < LARGE; i++) large[0][i] = i + rank;
        EITHER(round > 0, MPI_Allreduce, MPI_Iallreduce, large[0], large[1], LARGE, MPI_INT,
               MPI_SUM, WORLD);
        for (int i = 0; i < LARGE; i++) EXPECT(large[1][i] == size * i + size * (size - 1) / 2);
    }
    OK(MPI_Allreduce(large[0], large[1], LARGE / 4, MPI_FLOAT, MPI_SUM, WORLD));
    OK(MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, WORLD));
    OK(MPI_Bcast(large[0], LARGE / 4, MPI_INT, 0, WORLD));
}

static void many_communicators(void) {
    for (int i = 0; i < 12; i++) {
        MPI_Comm copy;
        OK(MPI_Comm_dup(WORLD, &copy));
        for (int call = 0; call < 3; call++)
            EITHER(call == 1, MPI_Bcast, MPI_Ibcast, out, COUNT, MPI_INT, i % size, copy);
        OK(MPI_Comm_free(&copy));
        show("many", i);
    }
}

static void late(void) {
    if (rank == 1) sleep(atoi(getenv("WIRESUM_MPI_TIMEOUT")) + 2);
    magnitudes();
}

static void mismatch(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Allreduce(in, out, COUNT + rank, MPI_INT, MPI_SUM, WORLD);
}

static void dead_helper(void) {
    char path[64];
    int helper;
    snprintf(path, sizeof path, "/proc/self/task/%d/children", getpid());
    FILE *file = fopen(path, "r");
    EXPECT(file && fscanf(file, "%d", &helper) == 1);
    if (rank == 1) OK(kill(helper, SIGKILL));
    magnitudes();
}

int main(int count, char **words) {
#define NAMED(scenario)                                                                            \
    {                                                                                              \
        #scenario, scenario                                                                        \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {NAMED(communicators), NAMED(types),
                     NAMED(layouts),       NAMED(only_mpi),
                     NAMED(completions),   NAMED(progress),
                     NAMED(threads),       NAMED(magnitudes),
                     NAMED(children),      NAMED(traffic),
                     NAMED(late),          NAMED(mismatch),
                     NAMED(dead_helper),   NAMED(many_communicators)};
    int level;
    if (strcmp(words[count - 1], "threads"))
        OK(MPI_Init(NULL, NULL));
    else
        OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level));
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    EXPECT(size <= MOST_RANKS);
    fill();
    for (int word = 1; word < count; word++) {
        size_t i = 0;
        while (i < LENGTH(scenarios) && strcmp(words[word], scenarios[i].name)) i++;
        EXPECT(i < LENGTH(scenarios));
        scenarios[i].run();
    }
    return MPI_Finalize();
}
