/* What holds for the whole program, from MPI_Init to MPI_Finalize. */
#pragma once

#include "real.h"
#include "wiresum.h"

typedef struct {
    bool carries_all, reports;
    double timeout;
} ws_settings;

typedef struct {
    bool is_active; /* Otherwise every call goes straight to MPI. */
    ws_settings settings;
    int rank, size;
    int *hosts;        /* For each rank, the first rank of its host. */
    MPI_Comm loopback; /* Holds only this process, and none of the program's messages. */
    wiresum_comm *job; /* NULL if nothing is to be carried. */
} ws_world_state;

extern ws_world_state ws_world;

/* Joins all the ranks in `ws_world.job`, or ends the program. */
void ws_world_join(void);
