/* Non-blocking calls. The program gets a generalized request of MPI's, which it can mix with any
 * others. The helper carries the call meanwhile, and MPI's tests and waits collect the result. */
#pragma once

#include "carry.h"
#include "group.h"

void ws_pending_add(ws_transfer *transfer, ws_group *group, MPI_Request *request);
