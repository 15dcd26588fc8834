/* The helper process. A communicator and its subgroups share one. */
#pragma once

#include <stdbool.h>

#include "wiresum.h"

typedef struct ws_process ws_process;

/* `socket` becomes its standard input. Returns NULL, with the error set, if it cannot start. */
ws_process *ws_process_start(size_t options, int socket);
ws_process *ws_process_share(ws_process *process);
/* The last user waits for it to end, which it does once all its sockets are closed. */
void ws_process_release(ws_process *process);
/* False in a forked child. */
bool ws_process_is_ours(const ws_process *process);
void ws_process_kill(ws_process *process);
/* Sets the error that says why it has hung up. */
wiresum_status ws_process_explain(ws_process *process);
