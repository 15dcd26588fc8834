/* One v1model switch without I/O: frames and a time go in, frames come out.
 *
 * An instance has no clock, no thread and no lock, and shares nothing with other instances.
 * Calls on one instance must not overlap. Times are nanoseconds since the switch started. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "replica.h"

typedef struct Datapath Datapath;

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
