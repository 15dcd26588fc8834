/* What a host's network stack would do for a worker: add and strip Ethernet, IPv4 and UDP. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EDGE_HEADER_BYTES 42 /* Ethernet, IPv4 and UDP */

typedef struct {
    const uint8_t *bytes; /* NULL once sent */
    uint32_t length;
    uint16_t udp_port; /* in network order, and 0 unless the frame was unwrapped */
} Outgoing;

/* Writes the headers for a worker's datagram to `header`. The `pattern` has them with zero lengths
 * and source port. The port is in network order. */
void edge_wrap(const uint8_t pattern[EDGE_HEADER_BYTES], uint8_t *header, size_t payload_length,
               uint16_t source_port);

/* Narrows a frame to its UDP payload and notes its destination. False if it has none. */
bool edge_unwrap(Outgoing *frame);
