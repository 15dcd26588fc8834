/* What a network card with offloads would do, so that a veth can carry bursts of UDP datagrams in
 * one piece. The program and the link model still see each frame by itself. */
#ifndef WIRESUM_OFFLOAD_H
#define WIRESUM_OFFLOAD_H

#include <linux/virtio_net.h>

#include "port.h"

/* What precedes the payloads of a burst on the socket. A lone frame has only `request`. */
typedef struct {
    struct virtio_net_hdr request;
    uint8_t headers[EDGE_HEADER_BYTES];
} BurstPrefix;

/* Does what the sender left undone, in place, and hands on the frames. Returns how many, which is
 * 0 for a kind of burst that it cannot cut up. */
size_t offload_finish(const struct virtio_net_hdr *request, uint8_t *frame, size_t length,
                      Port *port, FrameHandler *handle, void *context);

/* Whether a frame may be part of a burst. None with a UDP checksum is, as nobody would check it. */
bool offload_can_join(const Outgoing *frame);

/* Whether two such frames' headers differ only in what the receiver works out for each. */
bool offload_same_flow(const Outgoing *a, const Outgoing *b);

void offload_describe(BurstPrefix *prefix, const Outgoing *first, size_t payload_bytes);

#endif
