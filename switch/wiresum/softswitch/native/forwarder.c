/* A frame's path: ingress link, ingress, egress queue, egress, egress link.
 *
 * Taking the datapath's lock waits for all earlier stores, so it is kept from frame to frame. It is
 * released before the thread sends or sleeps, so a table write waits for one batch at most. */
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "forwarder.h"
#include "io/monotonic.h"

Forwarder *forwarder_create(void) {
    Forwarder *forwarder = calloc(1, sizeof *forwarder);
    if (!forwarder) return NULL;
    forwarder->started_ns = ws_monotonic_now();
    forwarder->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (forwarder->stop_fd < 0) {
        free(forwarder);
        return NULL;
    }
    return forwarder;
}

static void destroy_port(Port *port) {
    for (Waiting waiting; link_pop(&port->ingress, &waiting);) free(waiting.frame);
    workers_close_idle(port, UINT64_MAX);
    gateway_destroy(port->gateway);
    link_destroy(&port->ingress);
    link_destroy(&port->egress);
    free(port->outbox);
}

void forwarder_destroy(Forwarder *forwarder) {
    forwarder_set_datapath(forwarder, NULL, NULL);
    for (size_t i = 0; i < forwarder->port_count; i++) destroy_port(&forwarder->ports[i]);
    for (size_t i = 0; i < FORWARDER_TAPS; i++) tap_destroy(forwarder->taps[i]);
    close(forwarder->stop_fd);
    free(forwarder->replicas);
    free(forwarder);
}

Port *forwarder_add_port(Forwarder *forwarder, const Port *port, const LinkConfig *ingress,
                         const LinkConfig *egress) {
    Port *added = &forwarder->ports[forwarder->port_count];
    *added = *port;
    added->outbox = calloc(1, sizeof *added->outbox);
    if (!added->outbox || !link_init(&added->ingress, ingress) ||
        !link_init(&added->egress, egress)) {
        destroy_port(added);
        return NULL;
    }
    forwarder->port_count++;
    return forwarder->by_number[port->number] = added;
}

static void hold_datapath(Forwarder *forwarder) {
    if (!forwarder->holds_datapath) pthread_mutex_lock(forwarder->datapath_lock);
    forwarder->holds_datapath = true;
}

void forwarder_release(Forwarder *forwarder) {
    if (forwarder->holds_datapath) pthread_mutex_unlock(forwarder->datapath_lock);
    forwarder->holds_datapath = false;
}

static uint8_t *reserve(Forwarder *forwarder, Port *port) {
    if (port_must_flush(port)) {
        forwarder_release(forwarder);
        port_flush(port);
    }
    return port_reserve(port);
}

static void show_taps(Forwarder *forwarder, const Port *port, bool is_leaving, const uint8_t *frame,
                      size_t length) {
    if (port == &forwarder->ports[0]) return; /* The CPU port carries no Ethernet. */
    for (size_t i = 0; i < FORWARDER_TAPS; i++)
        if (forwarder->taps[i])
            tap_add(forwarder->taps[i], port->number, is_leaving, frame, length);
}

static void commit(Forwarder *forwarder, Port *port, const uint8_t *frame, size_t length,
                   unsigned copies) {
    for (unsigned i = 0; forwarder->tap_count && i < copies; i++)
        show_taps(forwarder, port, true, frame, length);
    port_commit(port, length, copies);
}

static void discard(Forwarder *forwarder, const Replica *replica) {
    hold_datapath(forwarder);
    datapath_discard(forwarder->datapath, replica);
}

void forwarder_set_datapath(Forwarder *forwarder, Datapath *datapath, pthread_mutex_t *lock) {
    for (size_t i = 0; i < forwarder->port_count; i++) {
        Port *port = &forwarder->ports[i];
        for (Waiting waiting; link_pop(&port->egress, &waiting);) {
            discard(forwarder, &waiting.replica);
            port->egress_losses.no_program++;
        }
    }
    forwarder_release(forwarder);
    forwarder->datapath = datapath;
    forwarder->datapath_lock = lock;
}

static void run_egress(Forwarder *forwarder, Port *port, const Waiting *waiting, uint8_t *frame) {
    QueueVisit visit = {
        .enqueued_ns = waiting->enqueued_ns,
        .dequeued_ns = forwarder->now_ns,
        .enqueue_depth = waiting->enqueue_depth,
        .dequeue_depth = waiting->dequeue_depth,
    };
    hold_datapath(forwarder);
    size_t length =
        datapath_egress(forwarder->datapath, &waiting->replica, &visit, frame, DATAPATH_MAX_FRAME);
    if (length == 0) {
        port->egress_losses.program++;
    } else if (!port_allows(port, frame, length)) {
        port->egress_losses.too_long++;
    } else {
        unsigned copies =
            link_transmit(&port->egress, frame, length, visit.enqueued_ns, visit.dequeued_ns);
        commit(forwarder, port, frame, length, copies);
    }
}

static void drain_egress(Forwarder *forwarder, Port *port) {
    Waiting waiting;
    uint8_t *room;
    while (port->egress.queue.depth && (room = reserve(forwarder, port)) &&
           link_dequeue(&port->egress, forwarder->now_ns, &waiting))
        run_egress(forwarder, port, &waiting, room);
}

static void send_or_queue(Forwarder *forwarder, Port *port, const Replica *replica) {
    Link *link = &port->egress;
    uint64_t now_ns = forwarder->now_ns;
    Waiting waiting = waiting_replica(replica, now_ns);
    uint8_t *room;
    if (link_is_free(link, waiting.length, now_ns) && (room = reserve(forwarder, port))) {
        run_egress(forwarder, port, &waiting, room);
        return;
    }
    /* A full queue is served now, or a frame would be lost only because the tick is not due. */
    if (link->queue.depth >= link->queue.limit) drain_egress(forwarder, port);
    if (!link_enqueue(link, waiting, now_ns)) discard(forwarder, replica);
}

/* Copies the replicas, since the datapath's array may move once its lock is released. Returns how
 * many were kept. */
static size_t keep_replicas(Forwarder *forwarder, const Replica *replicas, size_t count) {
    if (count > forwarder->replica_capacity) {
        Replica *grown = realloc(forwarder->replicas, count * sizeof *grown);
        if (!grown) {
            for (size_t i = 0; i < count; i++) datapath_discard(forwarder->datapath, &replicas[i]);
            return 0;
        }
        forwarder->replicas = grown;
        forwarder->replica_capacity = count;
    }
    for (size_t i = 0; i < count; i++) forwarder->replicas[i] = replicas[i];
    return count;
}

static void run_ingress(Forwarder *forwarder, Port *port, const uint8_t *frame, size_t length) {
    if (forwarder->tap_count) show_taps(forwarder, port, false, frame, length);
    if (!forwarder->datapath) {
        port->ingress_losses.no_program++;
        return;
    }
    const Replica *replicas = NULL;
    hold_datapath(forwarder);
    size_t count = datapath_ingress(forwarder->datapath, port->number, frame, length,
                                    forwarder->now_ns, &replicas);
    count = keep_replicas(forwarder, replicas, count);
    port->ingress_losses.program += count == 0;
    for (size_t i = 0; i < count; i++) {
        const Replica *replica = &forwarder->replicas[i];
        if (replica->port < DATAPATH_DROP_PORT && forwarder->by_number[replica->port]) {
            send_or_queue(forwarder, forwarder->by_number[replica->port], replica);
        } else {
            port->ingress_losses.no_port++;
            discard(forwarder, replica);
        }
    }
}

static void cross_ingress_link(Forwarder *forwarder, Port *port, const uint8_t *frame,
                               size_t length, uint64_t offered_ns) {
    unsigned copies = link_transmit(&port->ingress, frame, length, offered_ns, forwarder->now_ns);
    while (copies--) run_ingress(forwarder, port, frame, length);
}

static void drain_ingress(Forwarder *forwarder, Port *port) {
    for (Waiting waiting; link_dequeue(&port->ingress, forwarder->now_ns, &waiting);) {
        cross_ingress_link(forwarder, port, waiting.frame->bytes, waiting.length,
                           waiting.enqueued_ns);
        free(waiting.frame);
    }
}

void forwarder_accept(void *context, Port *port, const uint8_t *frame, size_t length) {
    Forwarder *forwarder = context;
    Link *link = &port->ingress;
    port->recent_bytes += length;
    if (!port_allows(port, frame, length)) {
        port->ingress_losses.too_long++;
    } else if (link_is_free(link, length, forwarder->now_ns)) {
        cross_ingress_link(forwarder, port, frame, length, forwarder->now_ns);
    } else {
        if (link->queue.depth >= link->queue.limit) drain_ingress(forwarder, port);
        Waiting waiting = {.frame = frame_copy(frame, length), .length = (uint32_t)length};
        if (!waiting.frame)
            link->counts.queue_full++;
        else if (!link_enqueue(link, waiting, forwarder->now_ns))
            free(waiting.frame);
    }
}

void forwarder_drain(Forwarder *forwarder, Port *port) {
    drain_egress(forwarder, port);
    drain_ingress(forwarder, port);
}

void forwarder_deliver(Forwarder *forwarder, Port *port) {
    uint64_t now_ns = forwarder->now_ns;
    for (Frame *frame; (frame = link_arrival(&port->ingress, now_ns)); free(frame))
        run_ingress(forwarder, port, frame->bytes, frame->length);
    uint8_t *room;
    while (link_next_arrival(&port->egress) <= now_ns && (room = reserve(forwarder, port))) {
        Frame *frame = link_arrival(&port->egress, now_ns);
        memcpy(room, frame->bytes, frame->length);
        commit(forwarder, port, room, frame->length, 1);
        free(frame);
    }
}
