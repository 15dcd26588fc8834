/* What is known of one MPI communicator. It hangs on it as an attribute.
 *
 * Each has a wiresum job of its own, since calls on different communicators need keep no order. */
#pragma once

#include "race.h"
#include "report.h"

typedef struct ws_group {
    int rank, size;
    ws_fate obstacle;  /* Why none of its calls can be carried, or 0. */
    wiresum_comm *job; /* NULL until it has joined. */
    bool is_behind;    /* Its next blocking call must join or race. */
    ws_records records;
    int *members;     /* Their ranks in MPI_COMM_WORLD. */
    atomic_int users; /* The communicator, and its pending calls, which may outlive it. */
    struct ws_group *next, **link;
} ws_group;

/* How many groups are behind. While none is, a small call need not look its group up. */
extern atomic_int ws_groups_behind;

/* A key whose values a duplicate of the communicator does not get. */
int ws_new_attribute(MPI_Comm_delete_attr_function *on_delete);

void ws_groups_start(void);
/* Leaves the jobs of the communicators that the program has not freed. */
void ws_groups_close(void);

/* It waits for no other rank. */
ws_group *ws_group_of(MPI_Comm comm);
void ws_group_set_behind(ws_group *group, bool is_behind);
/* Collective. If any rank cannot join, all return false and the group gets an obstacle. */
bool ws_group_join(ws_group *group, MPI_Comm comm);
void ws_group_release(ws_group *group);
