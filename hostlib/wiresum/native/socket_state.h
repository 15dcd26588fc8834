/* What a driver tells its engine about the socket. An engine that is never told assumes no limit.
 */
#pragma once

#include "engine.h"

typedef struct {
    size_t buffer_bytes; /* This engine's part of what the kernel granted, as the kernel counts. */
    int error;           /* The kernel's latest complaint, or 0. */
    ws_time error_at;
} ws_socket_state;

void ws_engine_set_socket(ws_engine *engine, const ws_socket_state *state, ws_time now);
/* The kernel's complaint since work last made progress, or 0. */
int ws_engine_socket_error(const ws_engine *engine);
/* Whether any of its data is in flight, and so may fill a buffer. */
bool ws_engine_is_sending(const ws_engine *engine);
