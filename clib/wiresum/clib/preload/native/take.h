/* Decides whether a call is carried.
 *
 * All ranks must decide alike. So a decision depends only on what MPI makes them give alike, on the
 * communicator's earlier calls, and on what they have agreed. They can agree only in a blocking
 * call, since a non-blocking one may not wait for another rank. */
#pragma once

#include "collective.h"

/* False if the call is left to MPI. `request` is NULL for a blocking call. */
bool ws_take(const ws_collective *call, MPI_Request *request);
/* In a blocking collective: does the joining and racing that earlier calls have made due. */
void ws_take_catch_up(MPI_Comm comm);
/* These let a new communicator's first MPI_Iallreduce be carried. They are collective. */
void ws_take_prepare_world(void);
void ws_take_prepare(MPI_Comm comm);
