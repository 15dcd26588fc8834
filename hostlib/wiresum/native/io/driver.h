/* Runs engines on a socket. All that are given one socket share one thread, which never needs the
 * GIL. */
#pragma once

#include "engine/engine.h"
#include "io/rings.h"

typedef struct ws_driver ws_driver;

/* The socket stays the caller's, who keeps it open until its last driver has stopped. NULL sets
 * errno. */
ws_driver *ws_driver_start(const ws_config *config, ws_congestion_rule rule, int socket);
/* For a session that shares memory, whose drivers all start this way. `seats` has the seat of each
 * of the `count` ranks in this job's domain. It is weak because the simulator's driver, which
 * shares without descriptors, lacks it. */
__attribute__((weak)) ws_driver *ws_driver_start_sharing(const ws_config *config,
                                                         ws_congestion_rule rule, int socket,
                                                         const ws_shared_memory *shared,
                                                         const uint8_t *seats, size_t count);
/* Fails any pending work, and ends the thread if no other engine needs it. The engine can still be
 * entered and read, but can no longer send. */
void ws_driver_stop(ws_driver *driver);
void ws_driver_free(ws_driver *driver);

/* Other threads use the engine between these two. Leaving sends whatever is now due. */
ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now);
void ws_driver_leave(ws_driver *driver);

/* Waits for an outcome to be set, or with NULL for the engine to close. False on timeout. */
bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time timeout);
