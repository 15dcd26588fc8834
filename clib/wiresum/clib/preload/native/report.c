#include "report.h"

#include <inttypes.h>

#include "world.h"

static const char *const NAMES[WS_KINDS][2] = {
    [WS_ALLREDUCE] = {"MPI_Iallreduce", "MPI_Allreduce"},
    [WS_REDUCE] = {"MPI_Ireduce", "MPI_Reduce"},
    [WS_REDUCE_SCATTER] = {"MPI_Ireduce_scatter", "MPI_Reduce_scatter"},
    [WS_BCAST] = {"MPI_Ibcast", "MPI_Bcast"},
    [WS_ALLGATHER] = {"MPI_Iallgather", "MPI_Allgather"},
};
static const char *const FATES[WS_FATES] = {
    [WS_CARRIED] = "carried",
    [WS_ONE_HOST] = "left to MPI: one host",
    [WS_TOO_SMALL] = "left to MPI: too small",
    [WS_UNSUITED] = "left to MPI: only it can",
    [WS_NOT_TRIED] = "left to MPI: not tried yet",
    [WS_NOT_JOINED] = "left to MPI: could not join",
    [WS_MPI_IS_FASTER] = "left to MPI: no faster",
};

static struct tally {
    uint64_t calls, bytes;
} tallies[WS_KINDS][2][WS_FATES];

const char *ws_name_of(ws_kind kind, bool blocks) { return NAMES[kind][blocks]; }

/* Only a communicator's first rank counts, so that the totals have each call once. */
void ws_report_count(const ws_collective *call, bool blocks, ws_fate fate, long bytes) {
    int rank;
    if (call->comm == MPI_COMM_NULL || REAL(Comm_rank)(call->comm, &rank) || rank) return;
    struct tally *tally = &tallies[call->kind][blocks][fate];
    __atomic_fetch_add(&tally->calls, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&tally->bytes, bytes < 0 ? 0 : bytes, __ATOMIC_RELAXED);
}

void ws_report_print(void) {
    __typeof__(tallies) totals;
    REAL(Reduce)(tallies, totals, sizeof totals / sizeof(uint64_t), MPI_UINT64_T, MPI_SUM, 0,
                 MPI_COMM_WORLD);
    if (ws_world.rank) return;
    ws_say("%-19s %10s %15s", "collective", "calls", "bytes");
    for (ws_kind kind = 0; kind < WS_KINDS; kind++) {
        for (int blocks = 1; blocks >= 0; blocks--) {
            for (ws_fate fate = 0; fate < WS_FATES; fate++) {
                struct tally total = totals[kind][blocks][fate];
                if (!total.calls) continue;
                ws_say("%-19s %10" PRIu64 " %15" PRIu64 "  %s", NAMES[kind][blocks], total.calls,
                       total.bytes, FATES[fate]);
            }
        }
    }
}
