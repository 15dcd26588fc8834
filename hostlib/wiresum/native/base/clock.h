/* Time is a number that callers pass in, so that a simulator can drive the engine too. */
#pragma once

#include <stdint.h>

typedef int64_t ws_time; /* Nanoseconds. */

#define WS_MILLISECOND INT64_C(1000000)
#define WS_SECOND (1000 * WS_MILLISECOND)
#define WS_NEVER INT64_MAX

static inline ws_time ws_earlier(ws_time a, ws_time b) { return a < b ? a : b; }
static inline ws_time ws_later(ws_time a, ws_time b) { return a > b ? a : b; }
