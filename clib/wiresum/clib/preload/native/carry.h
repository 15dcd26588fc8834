/* Makes a call through the C library. A call that fails ends the program. */
#pragma once

#include "collective.h"
#include "wiresum.h"

typedef struct ws_transfer ws_transfer;

/* Has MPI itself copy the job's buffers, since only it can read every datatype and a GPU's memory.
 * Returns `job`. */
wiresum_comm *ws_carry_adopt(wiresum_comm *job);
/* True within such a copy, from which MPI may call back. */
bool ws_carry_is_copying(void);

void ws_carry(const ws_collective *call, wiresum_comm *job);
/* It waits for no other rank. */
ws_transfer *ws_carry_start(const ws_collective *call, wiresum_comm *job);
/* If the transfer has ended, frees it and returns true. */
bool ws_carry_finish(ws_transfer *transfer);
/* Sleeps until a job's socket has news, or until it is time to move MPI's own messages again. */
void ws_carry_pause(int socket);
