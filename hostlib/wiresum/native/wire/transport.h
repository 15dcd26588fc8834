/* The one interface between the protocol and the way in which a peer is reached.
 *
 * A transport carries datagrams, and may lose, repeat or reorder them. Its owner gives those that
 * arrive to ws_engine_receive. io/udp.c is the one for real networks. The simulator and the fuzzer
 * each have their own. */
#pragma once

#include "wire/tunnels.h"

typedef struct {
    /* Sends a header and a payload as one datagram, and must copy both. `peer` is a rank, or
     * WS_ALL_PEERS. Switches on the way to that rank may add a contribution to others. */
    void (*send)(void *context, unsigned peer, const uint8_t *header, const uint8_t *payload,
                 size_t length);
    /* Optional. Sends a datagram that it need not copy: the bytes stay until no rank needs them. */
    void (*lend)(void *context, unsigned peer, const uint8_t *datagram, size_t length);
    /* Gives room in shared memory for a datagram to a rank of this domain, or NULL if there is
     * none. What the engine writes there before it returns must reach ws_engine_receive_shared. */
    uint8_t *(*share)(void *context, unsigned local_rank, size_t length);
    void *context;
    /* On a routed network it takes the place of `send` and `lend`. */
    ws_burst_sender *send_burst;

    /* The owner keeps these up to date, and the engine reads them whenever it advances. */
    unsigned capacity; /* The full datagrams that its buffers hold, or 0 if there is no limit. */
    int error;         /* The latest errno, or 0. */
    ws_time error_at;
    ws_time lateness; /* How long datagrams usually wait for this process to read them, if known. */
} ws_transport;
