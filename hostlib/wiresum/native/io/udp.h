/* The transport for a UDP socket. A connected one sends every datagram to the fabric, which routes
 * it by its header. Any other is on a routed network, and sends the bursts of tunnels. It works in
 * batches, with the kernel's offloads where it has them. */
#pragma once

#include "io/demux.h"
#include "wire/transport.h"

#define WS_LEAST_CAPACITY 2

typedef struct ws_udp ws_udp;

/* The socket stays the caller's. */
ws_udp *ws_udp_new(int socket);
void ws_udp_free(ws_udp *udp);

/* As in ws_transport. The datagram leaves at the next flush, or before. */
void ws_udp_send(ws_udp *udp, const uint8_t *header, const uint8_t *payload, size_t length);
void ws_udp_lend(ws_udp *udp, const uint8_t *datagram, size_t length);
/* As a ws_burst_sender. The datagrams leave at once. */
void ws_udp_send_burst(ws_udp *udp, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each);
/* Brings a transport's state up to date. It gets one of so many equal `shares` of the buffer. */
void ws_udp_update(const ws_udp *udp, ws_transport *transport, unsigned blocks, unsigned shares);
void ws_udp_flush(ws_udp *udp);

/* Hands over a batch of what is waiting, without blocking. */
void ws_udp_receive(ws_udp *udp, ws_datagram_handler *handler, void *context);
