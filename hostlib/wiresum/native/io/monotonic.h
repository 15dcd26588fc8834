/* The real clock. */
#pragma once

#include <time.h>

#include "base/clock.h"

static inline ws_time ws_monotonic_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * WS_SECOND + time.tv_nsec;
}

static inline struct timespec ws_as_timespec(ws_time time) {
    return (struct timespec){time / WS_SECOND, time % WS_SECOND};
}
