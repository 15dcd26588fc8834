#include "race.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "carry.h"

enum {
    TRAFFIC_PER_RACED_BYTE = 32,
    TRAFFIC_PER_DECIDING_BYTE = 16,
    TRAFFIC_GROWTH_TO_REPEAT = 8,
    ROUNDS = 2,
    CALLS_IN_A_ROUND = 2,
};
/* A smaller gain may be noise. */
static const double LEAST_GAIN = 1.1;
/* Up to this much slower, and not the winner, is a tie. */
static const double MOST_LOSS_IN_A_TIE = 1.5;
/* Bandwidth decides a call that takes MPI this long, so a clear verdict holds for larger ones. */
static const double LONG_CALL_SECONDS = 0.05;

/* Each side's best time, which is the same on every rank. */
typedef struct {
    double ours, theirs;
} heat;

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
static double time_round(const ws_collective *call, wiresum_comm *job, int calls) {
    REAL(Barrier)(call->comm);
    double started = REAL(Wtime)();
    for (int i = 0; i < calls; i++) job ? ws_carry(call, job) : call_mpi(call);
    double seconds = (REAL(Wtime)() - started) / calls;
    REAL(Allreduce)(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, call->comm);
    return seconds;
}

static heat run_heat(ws_collective call, long bytes, wiresum_comm *job, int rounds, int calls) {
    int parts = ws_parts(call.kind, wiresum_size(job)), element;
    REAL(Type_size)(call.out.type, &element);
    call.in.count = call.out.count = MAX(bytes / element / parts, 1);
    size_t whole = call.in.count * parts * element / sizeof(float);
    float *values = ws_allocate(2 * whole, sizeof(float));
    for (size_t i = 0; i < 2 * whole; i++) values[i] = 1; /* Zeros would not be sent. */
    call.out.data = values;
    call.in.data = call.kind == WS_BCAST ? values : values + whole;
    heat best = {INFINITY, INFINITY};
    for (int round = 0; round < rounds; round++) {
        double ours = time_round(&call, job, calls);
        double theirs = time_round(&call, NULL, calls);
        best = (heat){MIN(best.ours, ours), MIN(best.theirs, theirs)};
    }
    free(values);
    return best;
}

static bool is_won(heat result) { return result.theirs > LEAST_GAIN * result.ours; }

static bool is_tie(heat result) {
    return !is_won(result) && result.ours < MOST_LOSS_IN_A_TIE * result.theirs;
}

static bool can_afford(const ws_record *record, int step, int traffic_per_byte) {
    return step < WS_RACE_SIZES && (uint64_t)bytes_of(step) <= record->traffic / traffic_per_byte;
}

/* MPI changes its algorithm with the size, so a tie says little of larger calls. One call each
 * decides those, at the largest size that the traffic pays for. */
static void race(ws_record *record, ws_collective call, wiresum_comm *job) {
    heat latest = {0};
    for (int step = 0; step < WS_RACE_SIZES; step++) {
        if (latest.theirs < LONG_CALL_SECONDS) {
            if (can_afford(record, step, TRAFFIC_PER_RACED_BYTE))
                latest = run_heat(call, bytes_of(step), job, ROUNDS, CALLS_IN_A_ROUND);
        } else if (is_tie(latest) && can_afford(record, step, TRAFFIC_PER_DECIDING_BYTE) &&
                   !can_afford(record, step + 1, TRAFFIC_PER_DECIDING_BYTE)) {
            latest = run_heat(call, bytes_of(step), job, 1, 1);
        }
        record->is_won[step] = is_won(latest);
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
