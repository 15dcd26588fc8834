/* One v1model switch without I/O: frames and a time go in, frames come out.
 *
 * An instance has no clock, no thread and no lock, and shares nothing with other instances.
 * Calls on one instance must not overlap. Times are nanoseconds since the switch started. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DATAPATH_DROP_PORT 511
#define DATAPATH_MAX_FRAME 65535

typedef struct Program Program;
typedef struct Datapath Datapath;
typedef struct Packet Packet;
typedef struct State State;

/* A packet on its way to one port. Copy it into a queue by value. The replicas of a multicast
 * share one Packet, and each must go once to datapath_egress or to datapath_discard. */
typedef struct {
    Packet *packet;
    uint32_t length; /* of the frame as ingress left it, for queues that count bytes */
    uint16_t port;
    uint16_t replica_id;
} Replica;

/* What a replica met in its queue. Depths count packets, and leave out the replica itself. */
typedef struct {
    uint64_t enqueued_ns;
    uint64_t dequeued_ns;
    uint32_t enqueue_depth;
    uint32_t dequeue_depth;
} QueueVisit;

/* A switch with empty tables and zeroed registers, or NULL if memory is short. */
Datapath *datapath_create(const Program *program);

/* Also frees the packets of replicas that are still queued. */
void datapath_destroy(Datapath *datapath);

/* Parses a frame and runs ingress. Returns the number of replicas, 0 for a dropped frame.
 * The frame is copied. The array `*replicas` lasts until the next ingress or change of group. */
size_t datapath_ingress(Datapath *datapath, uint16_t port, const uint8_t *frame, size_t length,
                        uint64_t now_ns, const Replica **replicas);

/* Runs egress and the deparser into `frame`, and uses up the replica. Returns the frame's length,
 * or 0 if egress dropped it or it is longer than `capacity`. */
size_t datapath_egress(Datapath *datapath, const Replica *replica, const QueueVisit *visit,
                       uint8_t *frame, size_t capacity);

/* Uses up a replica that will not be sent. */
void datapath_discard(Datapath *datapath, const Replica *replica);

/* The tables, counters and registers, for the control plane. */
const State *datapath_state(const Datapath *datapath);

/* Gives a multicast group the ports and replica ids of `members`. No members deletes it.
 * Returns false, and changes nothing, if memory is short. */
bool datapath_set_group(Datapath *datapath, uint16_t group, const Replica *members, size_t count);
