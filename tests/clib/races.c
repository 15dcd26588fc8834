/* The preloaded library's races, on a made-up clock. No MPI runs.
 *
 * `races OURS SMALL LARGE` makes 16 MiB reduce-scatters until each race is due. The arguments are
 * seconds for each MiB: ours, and MPI's below 4 MiB and from there on. After each race it prints
 * the MiB that the program has moved and that MPI has in the race, and the sizes that are won. */
#include <string.h>

#include "carry.h"
#include "expect.h"
#include "race.h"

enum { RANKS = 8, MIB = 1 << 20 };

static double now, raced, ours, small, large;

static double mib_of(long count) { return (double)count * RANKS * sizeof(int) / MIB; }

static double read_clock(void) { return now; }

static int barrier(MPI_Comm) { return 0; }

static int allreduce(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm) { return 0; }

static int type_size(MPI_Datatype, int *size) { return *size = sizeof(int), 0; }

static int reduce_scatter(const void *, void *, int count, MPI_Datatype, MPI_Op, MPI_Comm) {
    raced += mib_of(count);
    now += mib_of(count) * (mib_of(count) < 4 ? small : large);
    return 0;
}

void *ws_find_function(const char *name) {
    if (!strcmp(name, "PMPI_Wtime")) return read_clock;
    if (!strcmp(name, "PMPI_Barrier")) return barrier;
    if (!strcmp(name, "PMPI_Allreduce")) return allreduce;
    if (!strcmp(name, "PMPI_Type_size")) return type_size;
    EXPECT(!strcmp(name, "PMPI_Reduce_scatter_block"));
    return reduce_scatter;
}

void *ws_find_object(const char *name) { return (void *)name; }

void *ws_allocate(size_t count, size_t size) { return calloc(count, size); }

void ws_carry(const ws_collective *call, wiresum_comm *) { now += mib_of(call->out.count) * ours; }

int wiresum_size(const wiresum_comm *) { return RANKS; }

int main(int count, char **words) {
    EXPECT(count == 4);
    ours = atof(words[1]), small = atof(words[2]), large = atof(words[3]);
    static ws_records records;
    ws_record *record = &records[WS_REDUCE_SCATTER][WS_PLAIN];
    for (int moved = 16; moved <= 1024; moved += 16, raced = 0) {
        record->traffic += 16 * MIB;
        if (!ws_race_is_due(record)) continue;
        ws_race_all_due(records, (wiresum_comm *)records, MPI_COMM_WORLD);
        printf("%d %g", moved, raced);
        for (int mib = 1; mib <= 16; mib *= 4)
            if (ws_race_is_won(record, mib * MIB)) printf(" %d", mib);
        printf("\n");
    }
}
