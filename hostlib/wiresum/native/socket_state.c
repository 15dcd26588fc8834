#include "socket_state.h"

#include "state.h"

/* The kernel charges a lone datagram for a buffer that is a power of two, and for its records. */
#define RECORD_BYTES 256

static size_t charged_bytes(const ws_engine *engine) {
    size_t datagram = WS_HEADER_BYTES + engine->payload_bytes;
    return ((size_t)2 << (63 - __builtin_clzll(datagram))) + RECORD_BYTES;
}

void ws_engine_set_socket(ws_engine *engine, const ws_socket_state *state) {
    size_t packets = state->buffer_bytes / charged_bytes(engine);
    engine->governor.buffer_packets = packets > WS_SMALLEST_WINDOW ? packets : WS_SMALLEST_WINDOW;
}

bool ws_engine_is_sending(const ws_engine *engine) {
    return !engine->failure.cause && engine->governor.in_flight;
}
