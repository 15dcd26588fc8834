/* The ranks of mpi_library.py. Each argument is COLLECTIVE:TYPE:BYTES.
 *
 * It times the preloaded library and Open MPI's own function in turns, and checks every element.
 * Rank 0 prints the mean seconds of our first two calls, and then the medians of ours, of Open
 * MPI's default and of its best algorithm. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OWN(name) ((__typeof__(MPI_##name) *)own_function("PMPI_" #name))
#define EITHER(is_ours, name) (is_ours ? MPI_##name : OWN(name))
#define REPEAT(function, ...)                                                                      \
    __typeof__(function) call = function;                                                          \
    for (int i = 0; i < calls; i++) call(__VA_ARGS__)

enum { OURS, DEFAULT, WAYS = 6, MOST_ROUNDS = 201, LEAST_ROUNDS = 3, SECONDS_A_CASE = 5 };
/* Recursive doubling, ring, segmented ring and Rabenseifner. */
static const int ALLREDUCE_ALGORITHMS[WAYS] = {[DEFAULT + 1] = 3, 4, 5, 6};

static int rank, size;
static unsigned seed;
static MPI_Comm comms[WAYS];
static char collective[32], type_name[32], *in, *out;
static MPI_Datatype type;

static void *own_function(const char *name) {
    static void *library;
    if (!library) library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
    return dlsym(library, name);
}

/* A communicator keeps the algorithm that was set when it was made. */
static void make_communicators(void) {
    int index, unused;
    MPI_T_cvar_handle handle;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &unused);
    MPI_T_cvar_get_index("coll_tuned_allreduce_algorithm", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &unused);
    comms[OURS] = comms[DEFAULT] = MPI_COMM_WORLD;
    for (int way = DEFAULT + 1; way < WAYS; way++) {
        MPI_T_cvar_write(handle, &ALLREDUCE_ALGORITHMS[way]);
        OWN(Comm_dup)(MPI_COMM_WORLD, &comms[way]);
    }
    MPI_T_cvar_handle_free(&handle);
    MPI_T_finalize();
}

static bool is(const char *name) { return !strcmp(collective, name); }

#define BY_TYPE(statement)                                                                         \
    do {                                                                                           \
        if (type == MPI_INT32_T) statement(int32_t);                                               \
        if (type == MPI_INT64_T) statement(int64_t);                                               \
        if (type == MPI_FLOAT) statement(float);                                                   \
        if (type == MPI_DOUBLE) statement(double);                                                 \
    } while (0)

static int value(int of_rank, int index, int round) { return 1 + index % 251 + of_rank + round; }

static int expected(int index, int count, int round) {
    if (is("bcast")) return value(0, index, round);
    if (is("allgather")) return value(index / (count / size), index % (count / size), round);
    if (is("reduce_scatter")) index += rank * (count / size);
    return size * value(0, index, round) + size * (size - 1) / 2;
}

static void run(int way, int count, int calls) {
    MPI_Comm comm = comms[way];
    bool is_ours = way == OURS;
    if (is("allreduce")) {
        REPEAT(EITHER(is_ours, Allreduce), in, out, count, type, MPI_SUM, comm);
    } else if (is("reduce")) {
        REPEAT(EITHER(is_ours, Reduce), in, out, count, type, MPI_SUM, 0, comm);
    } else if (is("reduce_scatter")) {
        REPEAT(EITHER(is_ours, Reduce_scatter_block), in, out, count / size, type, MPI_SUM, comm);
    } else if (is("bcast")) {
        REPEAT(EITHER(is_ours, Bcast), rank ? out : in, count, type, 0, comm);
    } else {
        REPEAT(EITHER(is_ours, Allgather), in, count / size, type, out, count / size, type, comm);
    }
}

static double sample(int way, int count, int calls, int round) {
#define FILL(T)                                                                                    \
    for (int i = 0; i < count; i++) ((T *)in)[i] = value(rank, i, round), ((T *)out)[i] = 0
    BY_TYPE(FILL);
    OWN(Barrier)(MPI_COMM_WORLD);
    double started = MPI_Wtime();
    run(way, count, calls);
    double seconds = (MPI_Wtime() - started) / calls;
    OWN(Allreduce)(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    int results = is("reduce_scatter") ? count / size : count, wrong = 0;
    if ((is("reduce") && rank) || (is("bcast") && !rank)) results = 0;
    for (int i = 0; i < results; i++) {
#define CHECK(T) wrong += ((T *)out)[i] != expected(i, count, round)
        BY_TYPE(CHECK);
    }
    if (wrong) MPI_Abort(MPI_COMM_WORLD, fprintf(stderr, "%d elements are wrong\n", wrong));
    return seconds;
}

static int by_size(const void *left, const void *right) {
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

static void measure(int bytes, int count) {
    int calls = bytes < 4096 ? 20 : bytes < 1 << 20 ? 4 : 1, rounds = 0;
    double samples[WAYS][MOST_ROUNDS], medians[WAYS], spent = 0, best = 1e9;
    int ways = is("allreduce") ? WAYS : DEFAULT + 1;
    double first = sample(OURS, count, 2, 0); /* These may include a race. */
    int order[WAYS] = {0, 1, 2, 3, 4, 5};
    for (; rounds < LEAST_ROUNDS || (rounds < MOST_ROUNDS && spent < SECONDS_A_CASE); rounds++) {
        for (int turn = 0; turn < ways; turn++) {
            /* What ran before matters, so the turns are shuffled, alike on all ranks. */
            int drawn = turn + rand_r(&seed) % (ways - turn), way = order[drawn];
            order[drawn] = order[turn];
            order[turn] = way;
            /* An algorithm that is far behind gets no more turns at a long call. */
            bool is_hopeless =
                way > DEFAULT && rounds && samples[way][0] > 1 && samples[way][0] > 1.02 * best;
            samples[way][rounds] =
                is_hopeless ? samples[way][0] : sample(way, count, calls, rounds);
            if (way != OURS && !rounds && samples[way][0] < best) best = samples[way][0];
            spent += samples[way][rounds] * calls;
        }
    }
    best = 1e9;
    for (int way = 0; way < ways; way++) {
        qsort(samples[way], rounds, sizeof(double), by_size);
        medians[way] = samples[way][rounds / 2];
        if (way != OURS && medians[way] < best) best = medians[way];
    }
    if (!rank)
        printf("%s %s %d %g %g %g %g\n", collective, type_name, bytes, first, medians[OURS],
               medians[DEFAULT], best);
    fflush(stdout);
}

int main(int count, char **words) {
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    MPI_Init(NULL, NULL);
    clock_gettime(CLOCK_MONOTONIC, &after);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double seconds = after.tv_sec - before.tv_sec + (after.tv_nsec - before.tv_nsec) / 1e9;
    if (!rank) printf("MPI_Init took %.1f s.\n", seconds);
    make_communicators();
    for (int word = 1, bytes, element; word < count; word++) {
        sscanf(words[word], "%31[^:]:%31[^:]:%d", collective, type_name, &bytes);
        type = !strcmp(type_name, "int32")     ? MPI_INT32_T
               : !strcmp(type_name, "int64")   ? MPI_INT64_T
               : !strcmp(type_name, "float64") ? MPI_DOUBLE
                                               : MPI_FLOAT;
        MPI_Type_size(type, &element);
        in = realloc(in, bytes), out = realloc(out, bytes);
        measure(bytes, bytes / element);
    }
    return MPI_Finalize();
}
