/* Sends a burst of datagrams from the caller's own pages, by way of a pipe, so that the kernel
 * neither clears a buffer for it nor copies it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int socket, pipe[2];
    bool is_open;
} ws_splicer;

/* Where the system cannot splice, the splicer stays closed. The socket becomes non-blocking. */
void ws_splicer_open(ws_splicer *splicer, int socket);
void ws_splicer_close(ws_splicer *splicer);

/* Sends `count` datagrams of `length` bytes that lie end to end, or returns false. The kernel
 * reads them when they leave, which may be after this returns. */
bool ws_splicer_send(ws_splicer *splicer, const uint8_t *bytes, size_t length, size_t count);
