/* What passes between a translated program, the datapath that runs it, and the queues. */
#pragma once

#include <stdint.h>

#define DATAPATH_DROP_PORT 511
#define DATAPATH_MAX_FRAME 65535

typedef struct Program Program;
typedef struct Packet Packet;
typedef struct State State;

/* Where a packet stands in a queue, as queue.h explains. Flow 0 has no rank. */
typedef struct {
    uint32_t flow, rank;
} Ranking;

/* A packet on its way to one port. Copy it into a queue by value. The replicas of a multicast
 * share one Packet, and each must go once to datapath_egress or to datapath_discard. */
typedef struct {
    Packet *packet;
    uint32_t length; /* of the frame as ingress left it, for queues that count bytes */
    uint16_t port;
    uint16_t replica_id;
    Ranking ranking;
} Replica;

/* What a replica met in its queue. Depths count packets, and leave out the replica itself. */
typedef struct {
    uint64_t enqueued_ns;
    uint64_t dequeued_ns;
    uint32_t enqueue_depth;
    uint32_t dequeue_depth;
} QueueVisit;
