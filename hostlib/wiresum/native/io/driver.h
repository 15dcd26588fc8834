/* Runs engines on a socket. All that are given one socket share one thread, which never needs the
 * GIL. */
#pragma once

#include "engine/engine.h"
#include "io/rings.h"

typedef struct ws_driver ws_driver;

/* What a session that shares memory gives each of its drivers. */
typedef struct {
    ws_shared_memory memory;
    const uint8_t *seats; /* Of the ranks in this job's domain. */
    size_t count;
} ws_sharing;

/* The descriptors stay the caller's, who keeps them open until their last driver has stopped.
 * `sharing` may be NULL. NULL sets errno. */
ws_driver *ws_driver_start(const ws_config *config, ws_congestion_rule rule, int socket,
                           const ws_sharing *sharing);
/* Fails any pending work, and ends the thread if no other engine needs it. The engine can still be
 * entered and read, but can no longer send. */
void ws_driver_stop(ws_driver *driver);
void ws_driver_free(ws_driver *driver);

/* Other threads use the engine between these two. Leaving sends whatever is now due. */
ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now);
void ws_driver_leave(ws_driver *driver);

/* Waits for an outcome to be set, or with NULL for the engine to close. False on timeout. */
bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time timeout);
