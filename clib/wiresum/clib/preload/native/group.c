#include "group.h"

#include <pthread.h>
#include <stdlib.h>

#include "carry.h"
#include "channel.h"
#include "world.h"

atomic_int ws_groups_behind;

static int attribute;
static ws_group *groups;
static pthread_mutex_t groups_lock = PTHREAD_MUTEX_INITIALIZER;

static int copy_nothing(MPI_Comm comm, int key, void *extra, void *value, void *copy,
                        int *is_copied) {
    (void)comm, (void)key, (void)extra, (void)value, (void)copy;
    *is_copied = false;
    return MPI_SUCCESS;
}

int ws_new_attribute(MPI_Comm_delete_attr_function *on_delete) {
    int key;
    REAL(Comm_create_keyval)(copy_nothing, on_delete, &key, NULL);
    return key;
}

static int forget(MPI_Comm comm, int key, void *group, void *extra) {
    (void)comm, (void)key, (void)extra;
    ws_group_release(group);
    return MPI_SUCCESS;
}

static void leave(ws_group *group) {
    if (group->job != ws_world.job) wiresum_close(group->job);
    group->job = NULL;
}

/* Fills in `members`, and returns the group's obstacle. */
static ws_fate survey(ws_group *group, MPI_Comm comm) {
    int is_inter;
    REAL(Comm_test_inter)(comm, &is_inter);
    if (is_inter) return WS_UNSUITED;
    MPI_Group own, world;
    REAL(Comm_group)(comm, &own);
    REAL(Comm_group)(MPI_COMM_WORLD, &world);
    int *members = group->members = ws_allocate(group->size, sizeof(int));
    for (int rank = 0; rank < group->size; rank++)
        REAL(Group_translate_ranks)(own, 1, &rank, world, &members[rank]);
    REAL(Group_free)(&own);
    REAL(Group_free)(&world);

    bool is_spread = ws_world.settings.carries_all && group->size > 1;
    for (int rank = 0; rank < group->size; rank++) {
        if (members[rank] == MPI_UNDEFINED) return WS_UNSUITED; /* It is of another launch. */
        is_spread |= ws_world.hosts[members[rank]] != ws_world.hosts[*members];
    }
    return is_spread ? 0 : WS_ONE_HOST;
}

void ws_groups_start(void) {
    attribute = ws_new_attribute(forget);
    ws_group_of(MPI_COMM_WORLD)->job = ws_carry_adopt(ws_world.job);
}

void ws_groups_close(void) {
    for (ws_group *group = groups; group; group = group->next) leave(group);
}

ws_group *ws_group_of(MPI_Comm comm) {
    ws_group *group;
    int is_known = false;
    REAL(Comm_get_attr)(comm, attribute, &group, &is_known);
    if (is_known) return group;
    group = ws_allocate(1, sizeof *group);
    group->users = 1;
    REAL(Comm_rank)(comm, &group->rank);
    REAL(Comm_size)(comm, &group->size);
    group->obstacle = survey(group, comm);
    REAL(Comm_set_attr)(comm, attribute, group);
    pthread_mutex_lock(&groups_lock);
    if ((group->next = groups)) groups->link = &group->next;
    *(group->link = &groups) = group;
    pthread_mutex_unlock(&groups_lock);
    return group;
}

void ws_group_set_behind(ws_group *group, bool is_behind) {
    ws_groups_behind += is_behind - group->is_behind;
    group->is_behind = is_behind;
}

bool ws_group_join(ws_group *group, MPI_Comm comm) {
    static atomic_int_least64_t joins;
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (group->job) return true;
    /* Threads may join for several communicators at once, so each needs a label. Agreeing on it
     * also waits for late ranks, before the deadline of joining begins. */
    int64_t label = group->rank ? 0 : ++joins * ws_world.size + ws_world.rank;
    REAL(Allreduce)(MPI_IN_PLACE, &label, 1, MPI_INT64_T, MPI_MAX, comm);
    wiresum_status status =
        ws_subgroup(ws_world.job, group->members, group->size, label, &group->job);
    int first_failed = status ? group->rank : group->size;
    REAL(Allreduce)(MPI_IN_PLACE, &first_failed, 1, MPI_INT, MPI_MIN, comm);
    if (first_failed == group->size) return ws_carry_adopt(group->job);
    if (first_failed == group->rank && !atomic_flag_test_and_set(&has_warned))
        ws_say("a communicator of %d ranks stays with MPI: %s", group->size, wiresum_last_error());
    leave(group);
    group->obstacle = WS_NOT_JOINED;
    return false;
}

void ws_group_release(ws_group *group) {
    if (--group->users) return;
    pthread_mutex_lock(&groups_lock);
    if ((*group->link = group->next)) group->next->link = group->link;
    pthread_mutex_unlock(&groups_lock);
    ws_group_set_behind(group, false);
    leave(group);
    free(group->members);
    free(group);
}
