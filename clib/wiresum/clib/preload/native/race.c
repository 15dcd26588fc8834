#include "race.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "carry.h"

enum {
    TRAFFIC_PER_RACED_BYTE = 32,
    TRAFFIC_GROWTH_TO_REPEAT = 8,
    ROUNDS = 2,
    CALLS_IN_A_ROUND = 2,
};
/* A smaller gain may be noise. */
static const double LEAST_GAIN = 1.1;
/* Bandwidth decides a call that takes MPI this long, so the verdict holds for larger ones too. */
static const double LONG_CALL_SECONDS = 0.05;

static long bytes_of(int step) { return (long)WS_SMALLEST_RACE << 2 * step; }

static void call_mpi(const ws_collective *call) {
    const void *in = call->in.data;
    void *out = (void *)call->out.data;
    int count = (int)call->out.count;
    MPI_Datatype type = call->out.type;
    switch (call->kind) {
    case WS_ALLREDUCE: REAL(Allreduce)(in, out, count, type, call->op, call->comm); break;
    case WS_REDUCE: REAL(Reduce)(in, out, count, type, call->op, call->root, call->comm); break;
    case WS_BCAST: REAL(Bcast)(out, count, type, call->root, call->comm); break;
    case WS_ALLGATHER: REAL(Allgather)(in, count, type, out, count, type, call->comm); break;
    default: REAL(Reduce_scatter_block)(in, out, count, type, call->op, call->comm);
    }
}

/* One call's seconds, through MPI if `job` is NULL. */
static double time_round(const ws_collective *call, wiresum_comm *job) {
    REAL(Barrier)(call->comm);
    double started = REAL(Wtime)();
    for (int i = 0; i < CALLS_IN_A_ROUND; i++) job ? ws_carry(call, job) : call_mpi(call);
    double seconds = (REAL(Wtime)() - started) / CALLS_IN_A_ROUND;
    REAL(Allreduce)(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, call->comm);
    return seconds;
}

/* Gives each side's best time. */
static void run_heat(ws_collective call, long bytes, wiresum_comm *job, double *ours,
                     double *theirs) {
    int parts = ws_parts(call.kind, wiresum_size(job)), element;
    REAL(Type_size)(call.out.type, &element);
    call.in.count = call.out.count = MAX(bytes / element / parts, 1);
    size_t whole = call.in.count * parts * element / sizeof(float);
    float *values = ws_allocate(2 * whole, sizeof(float));
    for (size_t i = 0; i < 2 * whole; i++) values[i] = 1; /* Zeros would not be sent. */
    call.out.data = values;
    call.in.data = call.kind == WS_BCAST ? values : values + whole;
    *ours = *theirs = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double seconds[] = {time_round(&call, job), time_round(&call, NULL)};
        *ours = MIN(*ours, seconds[0]);
        *theirs = MIN(*theirs, seconds[1]);
    }
    free(values);
}

static void race(ws_record *record, ws_collective call, wiresum_comm *job) {
    double ours = 0, theirs = 0;
    for (int step = 0; step < WS_RACE_SIZES; step++) {
        bool is_affordable = (uint64_t)bytes_of(step) <= record->traffic / TRAFFIC_PER_RACED_BYTE;
        if (is_affordable && theirs < LONG_CALL_SECONDS)
            run_heat(call, bytes_of(step), job, &ours, &theirs);
        record->is_won[step] = theirs > LEAST_GAIN * ours;
    }
    record->raced_at = record->traffic;
}

bool ws_race_is_due(const ws_record *record) {
    return record->traffic >=
           MAX(record->raced_at * TRAFFIC_GROWTH_TO_REPEAT, WS_FIRST_RACE_TRAFFIC);
}

/* A size between two that were raced needs both. */
bool ws_race_is_won(const ws_record *record, long bytes) {
    int above = 0;
    while (above < WS_RACE_SIZES - 1 && bytes_of(above) < bytes) above++;
    return record->is_won[above] && (bytes >= bytes_of(above) || record->is_won[above - 1]);
}

void ws_race_all_due(ws_records records, wiresum_comm *job, MPI_Comm comm) {
    MPI_Datatype samples[WS_CLASSES] = {MPI_UINT32_T, MPI_FLOAT, MPI_DOUBLE};
    for (ws_kind kind = 0; kind < WS_KINDS; kind++) {
        for (ws_class class = 0; class < WS_CLASSES; class++) {
            ws_record *record = &records[kind][class];
            ws_buffer buffer = {.type = samples[class]};
            if (ws_race_is_due(record))
                race(record, (ws_collective){kind, comm, buffer, buffer, MPI_SUM, 0}, job);
        }
    }
}
