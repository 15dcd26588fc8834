/* Batched datagrams on a connected UDP socket, with the kernel's offloads where it has them. */
#pragma once

#include "demux.h"
#include "socket_state.h"

typedef struct ws_datagrams ws_datagrams;

/* The socket stays the caller's. */
ws_datagrams *ws_datagrams_new(int socket);
void ws_datagrams_free(ws_datagrams *datagrams);

ws_socket_state ws_datagrams_state(const ws_datagrams *datagrams);

/* As ws_config.send. The datagram leaves at the next flush, or before. */
void ws_datagrams_queue(ws_datagrams *datagrams, const uint8_t *header, const uint8_t *payload,
                        size_t length);
/* As ws_config.lend. */
void ws_datagrams_lend(ws_datagrams *datagrams, const uint8_t *datagram, size_t length);
void ws_datagrams_flush(ws_datagrams *datagrams);

/* Reads what is waiting, without blocking, and returns how many reads that was, or a negated
 * errno. Reading shares no state with sending, so it needs no lock. */
int ws_datagrams_read(ws_datagrams *datagrams);
void ws_datagrams_deliver(ws_datagrams *datagrams, int reads, ws_datagram_handler *handler,
                          void *context);
