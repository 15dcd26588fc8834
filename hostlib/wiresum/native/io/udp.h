/* The transport for a connected UDP socket: whatever the peer, a datagram goes to the fabric, which
 * routes it by its header. It works in batches, with the kernel's offloads where it has them. */
#pragma once

#include <time.h>

#include "io/demux.h"
#include "wire/transport.h"

typedef struct ws_udp ws_udp;

static inline ws_time ws_monotonic_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * WS_SECOND + time.tv_nsec;
}

/* The socket stays the caller's. */
ws_udp *ws_udp_new(int socket);
void ws_udp_free(ws_udp *udp);

/* What is sent through the transport leaves at the next flush, or before. */
ws_transport ws_udp_transport(ws_udp *udp);
/* Brings a transport's state up to date. It gets one of so many equal `shares` of the buffer. */
void ws_udp_update(const ws_udp *udp, ws_transport *transport, unsigned blocks, unsigned shares);
void ws_udp_flush(ws_udp *udp);

/* Reads what is waiting, without blocking, and returns how many reads that was, or a negated
 * errno. Reading shares no state with sending, so it needs no lock. */
int ws_udp_read(ws_udp *udp);
void ws_udp_deliver(ws_udp *udp, int reads, ws_datagram_handler *handler, void *context);
