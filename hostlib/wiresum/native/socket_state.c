#include "socket_state.h"

#include <errno.h>

#include "state.h"

/* The kernel charges a lone datagram for a buffer that is a power of two, and for its records. */
#define RECORD_BYTES 256
/* Other errors may pass, and so end work only by its timeout. */
#define SMALL_MTU_TOLERATED WS_SECOND

static size_t charged_bytes(const ws_engine *engine) {
    size_t datagram = WS_HEADER_BYTES + engine->payload_bytes;
    return ((size_t)2 << (63 - __builtin_clzll(datagram))) + RECORD_BYTES;
}

/* Repair need not ask this rank for another full packet, so echoes show whether the fault lasts. */
static void watch_mtu(ws_engine *engine, ws_time now) {
    ws_time tolerated_until = engine->liveness.progress_at + SMALL_MTU_TOLERATED;
    ws_time *next_try = &engine->echoes[WS_TO_OWN_SWITCH].quiet_until;
    if (engine->socket.error_at >= tolerated_until) {
        ws_engine_fail_for_mtu(engine, now);
    } else if (now >= ws_later(tolerated_until, *next_try)) {
        *next_try = now + SMALL_MTU_TOLERATED;
        ws_engine_send_echoes(engine, WS_TO_OWN_SWITCH, now);
    }
}

void ws_engine_set_socket(ws_engine *engine, const ws_socket_state *state, ws_time now) {
    engine->socket = *state;
    size_t packets = state->buffer_bytes / charged_bytes(engine);
    engine->governor.buffer_packets = packets > WS_SMALLEST_WINDOW ? packets : WS_SMALLEST_WINDOW;
    if (state->error == EMSGSIZE && ws_is_waiting(engine)) watch_mtu(engine, now);
}

int ws_engine_socket_error(const ws_engine *engine) {
    bool is_held_up = engine->failure.cause || ws_is_waiting(engine);
    bool is_recent = engine->socket.error_at >= engine->liveness.progress_at;
    return is_held_up && is_recent ? engine->socket.error : 0;
}

bool ws_engine_is_sending(const ws_engine *engine) {
    return !engine->failure.cause && engine->governor.in_flight;
}
