#include "state.h"

/* One multicast answers all the ranks that ask at about the same time. */
#define MULTICAST_INTERVAL (10 * WS_MILLISECOND)

/* An echo's sequence is its path, less WS_FROM_TREE, so that the low bits choose the stripe. */
#define REQUEST (UINT64_C(1) << 32)
#define SEQUENCE_OF(path) ((uint32_t)((path) - WS_FROM_TREE))
#define PATH_OF(sequence) ((uint32_t)((sequence) + WS_FROM_TREE))

static void send_echo(ws_engine *engine, uint64_t sequence, unsigned target, size_t length) {
    static const uint8_t zeros[WS_MAX_PAYLOAD];
    ws_packet echo = {{.kind = WS_ECHO, .sequence = sequence}, zeros, length};
    ws_seal(engine, &echo);
    ws_transmit(engine, &echo, target, 0);
}

/* The small one goes last, so that it cannot arrive while the other still waits in a queue. */
static void send_pair(ws_engine *engine, uint64_t sequence, unsigned target) {
    send_echo(engine, sequence, target, engine->payload_bytes);
    send_echo(engine, sequence, target, 0);
}

static unsigned far_end(const ws_engine *engine, unsigned path) {
    unsigned rank = engine->config.rank;
    if (path == WS_TO_NEXT_RANK) return (rank + 1) % engine->config.size;
    return path == WS_TO_OWN_SWITCH ? rank : 0;
}

void ws_engine_send_echoes(ws_engine *engine, unsigned path, ws_time now) {
    engine->now = now;
    if (engine->liveness.closing.at != WS_NEVER || ws_engine_echoes(engine, path).is_moot) return;
    uint64_t sequence = SEQUENCE_OF(path) | (path == WS_TO_OWN_SWITCH ? 0 : REQUEST);
    if (path >= WS_FROM_TREE)
        send_echo(engine, sequence, far_end(engine, path), 0);
    else
        send_pair(engine, sequence, far_end(engine, path));
}

void ws_echo_receive(ws_engine *engine, const ws_packet *echo) {
    unsigned path = PATH_OF(echo->header.sequence);
    if (path >= WS_ECHO_PATHS) return;
    ws_echo_path *state = &engine->echoes[path];
    if (!(echo->header.sequence & REQUEST)) {
        state->small += !echo->length;
        state->full += echo->length == engine->payload_bytes;
    } else if (path < WS_FROM_TREE) {
        send_echo(engine, SEQUENCE_OF(path), echo->header.source, echo->length);
    } else if (engine->now >= state->quiet_until) {
        state->quiet_until = engine->now + MULTICAST_INTERVAL;
        send_pair(engine, SEQUENCE_OF(path), WS_ALL_PEERS);
    }
}

ws_echoes ws_engine_echoes(const ws_engine *engine, unsigned path) {
    unsigned rank = far_end(engine, path);
    const ws_peer *peer = &engine->liveness.peers[rank];
    bool is_moot = rank == engine->config.rank
                       ? path != WS_TO_OWN_SWITCH || engine->config.size == 1
                       : peer->phase != WS_RUNNING || peer->suspected_at != WS_NEVER;
    return (ws_echoes){engine->echoes[path].small, engine->echoes[path].full, is_moot,
                       engine->socket.error};
}

void ws_engine_fail_for_mtu(ws_engine *engine, ws_time now) {
    engine->now = now;
    ws_fail(engine, &(ws_failure){.cause = WS_MTU_TOO_SMALL, .witness = engine->config.rank});
}
