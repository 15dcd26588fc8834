#include "engine/echo.h"

#include <errno.h>

/* One multicast answers all the ranks that ask at about the same time. */
#define MULTICAST_INTERVAL (10 * WS_MILLISECOND)
/* Other errors may pass, and so end work only by its timeout. */
#define SMALL_MTU_TOLERATED WS_SECOND

/* An echo's sequence is its path, less WS_FROM_TREE, so that the low bits choose the stripe. */
#define REQUEST (UINT64_C(1) << 32)
#define SEQUENCE_OF(path) ((uint32_t)((path) - WS_FROM_TREE))
#define PATH_OF(sequence) ((uint32_t)((sequence) + WS_FROM_TREE))

static void send_echo(ws_endpoint *endpoint, uint64_t sequence, unsigned target, size_t length) {
    static const uint8_t zeros[WS_MAX_PAYLOAD];
    ws_packet echo = {{.kind = WS_ECHO, .sequence = sequence}, zeros, length, false};
    ws_transmit(endpoint, &echo, target, 0);
}

/* The small one goes last, so that it cannot arrive while the other still waits in a queue. */
static void send_pair(ws_endpoint *endpoint, uint64_t sequence, unsigned target) {
    send_echo(endpoint, sequence, target, endpoint->payload_bytes);
    send_echo(endpoint, sequence, target, 0);
}

static unsigned far_end(const ws_endpoint *endpoint, unsigned path) {
    unsigned rank = endpoint->config.rank;
    if (path == WS_TO_NEXT_RANK) return (rank + 1) % endpoint->config.size;
    return path == WS_TO_OWN_SWITCH ? rank : 0;
}

void ws_echo_send(ws_echoes *echoes, unsigned path) {
    ws_endpoint *endpoint = echoes->peers->endpoint;
    if (echoes->peers->work->is_closing || ws_echo_read(echoes, path).is_needless) return;
    uint64_t sequence = SEQUENCE_OF(path) | (path == WS_TO_OWN_SWITCH ? 0 : REQUEST);
    if (path >= WS_FROM_TREE)
        send_echo(endpoint, sequence, far_end(endpoint, path), 0);
    else
        send_pair(endpoint, sequence, far_end(endpoint, path));
}

void ws_echo_receive(ws_echoes *echoes, const ws_packet *echo) {
    ws_endpoint *endpoint = echoes->peers->endpoint;
    unsigned path = PATH_OF(echo->header.sequence);
    if (path >= WS_ECHO_PATHS) return;
    if (!(echo->header.sequence & REQUEST)) {
        echoes->small[path] += !echo->length;
        echoes->full[path] += echo->length == endpoint->payload_bytes;
    } else if (path < WS_FROM_TREE) {
        send_echo(endpoint, SEQUENCE_OF(path), echo->header.source, echo->length);
    } else if (endpoint->now >= echoes->quiet_until[path]) {
        echoes->quiet_until[path] = endpoint->now + MULTICAST_INTERVAL;
        send_pair(endpoint, SEQUENCE_OF(path), WS_ALL_PEERS);
    }
}

ws_echo_report ws_echo_read(const ws_echoes *echoes, unsigned path) {
    const ws_endpoint *endpoint = echoes->peers->endpoint;
    unsigned rank = far_end(endpoint, path);
    const ws_peer *peer = &echoes->peers->by_rank[rank];
    bool is_needless = rank == endpoint->config.rank
                           ? path != WS_TO_OWN_SWITCH || endpoint->config.size == 1
                           : peer->phase != WS_RUNNING || peer->suspected_at != WS_NEVER;
    /* The ranks of a domain are at the same place in the tree, so the first checks for all. */
    is_needless |= path >= WS_FROM_TREE && endpoint->domains.own.local;
    return (ws_echo_report){echoes->small[path], echoes->full[path], is_needless,
                            endpoint->transport->error};
}

/* Repair may never ask this rank for another full packet, so echoes show whether the fault lasts.
 */
void ws_echo_watch_mtu(ws_echoes *echoes) {
    const ws_endpoint *endpoint = echoes->peers->endpoint;
    if (endpoint->transport->error != EMSGSIZE || !ws_is_waiting(echoes->peers->work)) return;
    ws_time tolerated_until = endpoint->progress_at + SMALL_MTU_TOLERATED;
    if (endpoint->transport->error_at >= tolerated_until) {
        ws_work_abort(echoes->peers->work, WS_MTU_TOO_SMALL);
    } else if (endpoint->now >= ws_later(tolerated_until, echoes->quiet_until[WS_TO_OWN_SWITCH])) {
        echoes->quiet_until[WS_TO_OWN_SWITCH] = endpoint->now + SMALL_MTU_TOLERATED;
        ws_echo_send(echoes, WS_TO_OWN_SWITCH);
    }
}
