/* What a network card with offloads would do, so that a veth can carry bursts of UDP datagrams in
 * one piece. The program and the link model still see each frame by itself. */
#pragma once

#include <linux/virtio_net.h>

#include "port.h"

/* What precedes the payloads of a burst on the socket. A lone frame has only `request`. */
typedef struct {
    struct virtio_net_hdr request;
    uint8_t headers[EDGE_HEADER_BYTES];
} BurstPrefix;

/* Finishes the checksum or cuts the burst into frames, in place, and passes each to `handle`.
 * Returns how many, which is 0 for a kind of burst that it cannot cut up. */
size_t offload_finish(const struct virtio_net_hdr *request, uint8_t *frame, size_t length,
                      Port *port, FrameHandler *handle, void *context);

/* Whether a frame may be part of a burst. Not with a UDP checksum, which joining would discard. */
bool offload_can_join(const Outgoing *frame);

/* Whether two such frames' headers differ only in what the receiver works out for each. */
bool offload_same_flow(const Outgoing *a, const Outgoing *b);

/* Fills in the prefix of a burst that starts with `first`. */
void offload_describe(BurstPrefix *prefix, const Outgoing *first, size_t payload_bytes);
