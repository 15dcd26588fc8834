/* How posted work ends: a collective, a message or a plan. */
#pragma once

#include "base/clock.h"

typedef enum {
    WS_PENDING,
    WS_DONE,
    WS_MISMATCH, /* The ranks disagree. The engine stays usable. */
    WS_FAILED,   /* ws_engine_failure says why. */
    /* These two end only a tagged receive, and the engine stays usable. */
    WS_NO_SENDER, /* Every rank that could have sent the message has closed. */
    WS_WITHDRAWN, /* This rank closed first. */
} ws_outcome;

/* Work times out once nothing has progressed for `timeout`, counted at the earliest from `since`.
 * The caller may change the timeout of pending work. With 0 it is the engine's. */
typedef struct {
    ws_time since, timeout;
} ws_deadline;
