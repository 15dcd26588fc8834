/* Moves frames from ports through the datapath to ports, on one thread that sleeps when idle.
 *
 * The files call only downward in this list:
 *   binding*.c           the Python types
 *   forwarder_thread.c   when the thread wakes, and what it does in one round
 *   forwarder.c          one frame's path through the switch
 *   port*.c, offload.c   sockets
 *   tap.c                copies of frames, for a capture
 *   gateway.c            a summing server's tunnels, with no socket or clock
 *   edge.c               a worker's headers
 *   link.c               rates and faults, with no socket or clock
 *   queue.c              the order in which frames leave
 *   datapath.c, table.c  the translated P4 program and its tables, with no socket or clock */
#pragma once

#include <poll.h>
#include <pthread.h>

#include "port.h"
#include "tap.h"

#define FORWARDER_TAPS 8

/* Other threads may read or change this only while the forwarding thread is stopped. */
typedef struct {
    Port ports[DATAPATH_DROP_PORT]; /* the CPU port comes first */
    size_t port_count;
    Port *by_number[DATAPATH_DROP_PORT];

    Datapath *datapath; /* NULL until there is a program */
    pthread_mutex_t *datapath_lock;
    bool holds_datapath;
    Replica *replicas;
    size_t replica_capacity;

    size_t tap_count;
    Tap *taps[FORWARDER_TAPS]; /* NULL where there is none */

    uint64_t started_ns, now_ns;
    uint64_t next_tick_ns;
    uint64_t load_measured_ns;
    bool saturated;

    int stop_fd; /* an eventfd */
    pthread_t thread;
    bool running;
    Inbox inbox;
} Forwarder;

/* NULL with errno set on failure. */
Forwarder *forwarder_create(void);
void forwarder_destroy(Forwarder *forwarder);

/* Returns its own copy of a port whose socket members are set, or NULL if memory is short. */
Port *forwarder_add_port(Forwarder *forwarder, const Port *port, const LinkConfig *ingress,
                         const LinkConfig *egress);

/* Drops what the old program left in the queues, and uses the new one. */
void forwarder_set_datapath(Forwarder *forwarder, Datapath *datapath, pthread_mutex_t *lock);

/* Takes a frame from a port's socket. A FrameHandler. */
void forwarder_accept(void *forwarder, Port *port, const uint8_t *frame, size_t length);

/* Passes on the queued frames that the port's rates allow now. */
void forwarder_drain(Forwarder *forwarder, Port *port);

/* Passes on the port's delayed frames that are due. */
void forwarder_deliver(Forwarder *forwarder, Port *port);

/* The three functions above keep the datapath's lock, until this is called. */
void forwarder_release(Forwarder *forwarder);

/* Returns 0 or an errno. */
int forwarder_start(Forwarder *forwarder);

/* Waits for the thread to finish its round. Nothing queued is lost. */
void forwarder_stop(Forwarder *forwarder);
