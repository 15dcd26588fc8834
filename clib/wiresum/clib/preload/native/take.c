#include "take.h"

#include <limits.h>

#include "carry.h"
#include "elements.h"
#include "group.h"
#include "pending.h"
#include "report.h"
#include "world.h"

/* Some programs make thousands of communicators. The rest join once they have had traffic. */
enum { MOST_PREPARED = 8 };

static bool is_promising; /* Whether the first race of all was won. */

/* The whole call's size. It is negative if MPI must judge the arguments, or cannot copy so much. */
static long count_bytes(const ws_collective *call) {
    MPI_Count element, count = call->out.count, bytes;
    int size;
    if (count < 0 || call->comm == MPI_COMM_NULL || call->out.type == MPI_DATATYPE_NULL ||
        REAL(Type_size_x)(call->out.type, &element) || REAL(Comm_size)(call->comm, &size) ||
        __builtin_mul_overflow(count, element, &bytes) || bytes > INT_MAX)
        return -1;
    bytes *= ws_parts(call->kind, size);
    return bytes > INT_MAX ? -1 : bytes;
}

static bool is_valid(const ws_collective *call, const ws_group *group) {
    if (call->root < 0 || call->root >= group->size) return false;
    bool only_sends = call->kind == WS_REDUCE && call->root != group->rank;
    return (only_sends ? call->in.data : call->out.data) != MPI_IN_PLACE;
}

static ws_class class_of(ws_arithmetic arithmetic) {
    if (arithmetic.adder == WS_HOSTS) return WS_ON_HOSTS;
    return arithmetic.type >= WIRESUM_FLOAT16 ? WS_FIXED_POINT : WS_PLAIN;
}

static void catch_up(ws_group *group, MPI_Comm comm) {
    if (!group->is_behind) return;
    ws_group_set_behind(group, false);
    if (ws_group_join(group, comm) && !ws_world.settings.carries_all)
        ws_race_all_due(group->records, group->job, comm);
}

static ws_fate judge(const ws_collective *call, long bytes, bool blocks, ws_group **found) {
    bool carries_all = ws_world.settings.carries_all;
    if (!ws_world.job) return WS_ONE_HOST;
    if (bytes < 0) return WS_UNSUITED;
    if (bytes < (carries_all ? 1 : WS_SMALLEST_RACE)) return WS_TOO_SMALL;
    ws_arithmetic arithmetic = {.adder = WS_SWITCHES};
    if (ws_reduces(call->kind)) arithmetic = ws_arithmetic_of(call->out.type, call->op);
    if (arithmetic.adder == WS_ONLY_MPI) return WS_UNSUITED;
    ws_group *group = *found = ws_group_of(call->comm);
    if (group->obstacle) return group->obstacle;
    if (!is_valid(call, group)) return WS_UNSUITED;

    ws_record *record = &group->records[call->kind][class_of(arithmetic)];
    record->traffic += bytes;
    if (carries_all ? !group->job : ws_race_is_due(record)) ws_group_set_behind(group, true);
    if (blocks) catch_up(group, call->comm);
    if (group->obstacle) return group->obstacle;
    if (!group->job || !(carries_all || record->raced_at)) return WS_NOT_TRIED;
    return carries_all || ws_race_is_won(record, bytes) ? WS_CARRIED : WS_MPI_IS_FASTER;
}

bool ws_take(const ws_collective *call, MPI_Request *request) {
    if (!request) ws_take_catch_up(call->comm);
    long bytes = count_bytes(call);
    ws_group *group;
    ws_fate fate = judge(call, bytes, !request, &group);
    if (ws_world.settings.reports) ws_report_count(call, !request, fate, bytes);
    if (fate != WS_CARRIED) return false;
    if (request)
        ws_pending_add(ws_carry_start(call, group->job), group, request);
    else
        ws_carry(call, group->job);
    return true;
}

void ws_take_catch_up(MPI_Comm comm) {
    if (ws_groups_behind && comm != MPI_COMM_NULL) catch_up(ws_group_of(comm), comm);
}

static void prepare(ws_group *group, MPI_Comm comm) {
    ws_record *records = group->records[WS_ALLREDUCE];
    records[WS_PLAIN].traffic = records[WS_ON_HOSTS].traffic = WS_FIRST_RACE_TRAFFIC;
    records[class_of(ws_arithmetic_of(MPI_FLOAT, MPI_SUM))].traffic = WS_FIRST_RACE_TRAFFIC;
    ws_group_set_behind(group, true);
    catch_up(group, comm);
}

void ws_take_prepare_world(void) {
    ws_groups_start();
    ws_group *group = ws_group_of(MPI_COMM_WORLD);
    prepare(group, MPI_COMM_WORLD);
    is_promising = ws_world.settings.carries_all ||
                   ws_race_is_won(&group->records[WS_ALLREDUCE][WS_PLAIN], INT_MAX);
}

void ws_take_prepare(MPI_Comm comm) {
    static atomic_int prepared;
    if (!is_promising || comm == MPI_COMM_NULL) return;
    ws_group *group = ws_group_of(comm);
    if (group->obstacle) return;
    int most = prepared;
    REAL(Allreduce)(MPI_IN_PLACE, &most, 1, MPI_INT, MPI_MAX, comm);
    if (most >= MOST_PREPARED) return;
    prepared++;
    prepare(group, comm);
}
