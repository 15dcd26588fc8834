/* When the forwarding thread wakes, and what it does in one round.
 *
 * A wake-up costs more than a frame does. So a frame that finds its link free goes at once, but
 * backlogs are served together on a tick, and while a shaped link is saturated input also waits
 * for that tick. */
#define _GNU_SOURCE
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "forwarder.h"
#include "io/monotonic.h"
#include "io/thread.h"

#define LONGEST_TICK_NS 400000
#define SHORTEST_TICK_NS 50000
#define MOST_FRAMES_PER_TICK 32

/* Nothing signals that a peer's socket has room again. */
#define PEER_RETRY_NS 100000

#define LOAD_WINDOW_NS 4000000
#define SATURATED_SHARE 0.75

#define FIRST_DATA_PORT 1   /* after the CPU port */
#define FIRST_POLLED_PORT 1 /* after the stop signal */

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

static void read_clock(Forwarder *forwarder) {
    forwarder->now_ns = ws_monotonic_now() - forwarder->started_ns;
}

/* Fast links tick sooner, or the wait for the tick would look like congestion. */
static uint64_t choose_tick(const Forwarder *forwarder) {
    uint64_t tick_ns = LONGEST_TICK_NS;
    for (size_t i = 0; i < forwarder->port_count; i++) {
        const Port *port = &forwarder->ports[i];
        double bytes = (double)MOST_FRAMES_PER_TICK * port->max_frame;
        if (port->egress.bytes_per_ns > 0)
            tick_ns = smaller(tick_ns, (uint64_t)(bytes / port->egress.bytes_per_ns));
    }
    return larger(tick_ns, SHORTEST_TICK_NS);
}

/* Ticks fall on the machine's clock, so that all its switches wake together. */
static uint64_t tick_after(const Forwarder *forwarder, uint64_t time_ns, uint64_t tick_ns) {
    return time_ns + tick_ns - (forwarder->started_ns + time_ns) % tick_ns;
}

/* The switch is saturated if some shaped link is nearly full and no unshaped link is in use.
 * Waiting for the tick would slow an unshaped one. */
static void measure_load(Forwarder *forwarder) {
    uint64_t elapsed_ns = forwarder->now_ns - forwarder->load_measured_ns;
    if (elapsed_ns < LOAD_WINDOW_NS) return;
    bool any_full = false, any_unshaped = false;
    for (size_t i = FIRST_DATA_PORT; i < forwarder->port_count; i++) {
        Port *port = &forwarder->ports[i];
        double capacity = port->egress.bytes_per_ns * (double)elapsed_ns;
        any_full |= (double)port->recent_bytes > SATURATED_SHARE * capacity;
        any_unshaped |= port->recent_bytes && capacity == 0;
        port->recent_bytes = 0;
    }
    forwarder->saturated = any_full && !any_unshaped;
    forwarder->load_measured_ns = forwarder->now_ns;
}

static uint64_t next_deadline(const Forwarder *forwarder, uint64_t tick_ns) {
    uint64_t dequeue_ns = forwarder->saturated ? 0 : LINK_NEVER, arrival_ns = LINK_NEVER;
    for (size_t i = 0; i < forwarder->port_count; i++) {
        const Port *port = &forwarder->ports[i];
        dequeue_ns = smaller(dequeue_ns, link_next_dequeue(&port->ingress));
        arrival_ns = smaller(arrival_ns, link_next_arrival(&port->ingress));
        if (port->gateway && port->flush_at != WS_NEVER)
            arrival_ns = smaller(arrival_ns, (uint64_t)port->flush_at - forwarder->started_ns);
        if (!port->outbox->blocked) {
            dequeue_ns = smaller(dequeue_ns, link_next_dequeue(&port->egress));
            arrival_ns = smaller(arrival_ns, link_next_arrival(&port->egress));
        } else if (port->peer.blocks_outbox) {
            arrival_ns = smaller(arrival_ns, forwarder->now_ns + PEER_RETRY_NS);
        }
    }
    if (dequeue_ns == LINK_NEVER) return arrival_ns;
    dequeue_ns = larger(forwarder->next_tick_ns, tick_after(forwarder, dequeue_ns, tick_ns));
    return smaller(dequeue_ns, arrival_ns);
}

static void poll_until(Forwarder *forwarder, struct pollfd *polled, size_t count,
                       uint64_t deadline_ns) {
    read_clock(forwarder);
    uint64_t wait_ns = larger(deadline_ns, forwarder->now_ns) - forwarder->now_ns;
    struct timespec timeout = ws_as_timespec((ws_time)wait_ns);
    ppoll(polled, count, deadline_ns == LINK_NEVER ? NULL : &timeout, NULL);
}

static void wait_for_work(Forwarder *forwarder, struct pollfd *polled, uint64_t tick_ns,
                          bool input_remains) {
    polled[0] = (struct pollfd){.fd = forwarder->stop_fd, .events = POLLIN};
    size_t count = FIRST_POLLED_PORT + forwarder->port_count; /* Workers' sockets come last. */
    for (size_t i = 0; i < forwarder->port_count; i++) {
        const Port *port = &forwarder->ports[i];
        short events = POLLIN | (port->outbox->blocked && !port->peer.blocks_outbox ? POLLOUT : 0);
        polled[FIRST_POLLED_PORT + i] = (struct pollfd){.fd = port->fd, .events = events};
        for (size_t j = 0; j < port->workers.count; j++)
            polled[count++] = (struct pollfd){.fd = port->workers.sockets[j].fd, .events = POLLIN};
    }
    uint64_t deadline_ns = input_remains ? 0 : next_deadline(forwarder, tick_ns);
    if (forwarder->saturated && !input_remains) {
        poll_until(forwarder, polled, FIRST_POLLED_PORT + FIRST_DATA_PORT, deadline_ns);
        deadline_ns = 0;
    }
    poll_until(forwarder, polled, count, deadline_ns);
}

/* After an interface goes down or a peer goes away, poll reports an error until it is read. */
static void clear_error(int fd) {
    int error;
    socklen_t size = sizeof error;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
}

static bool read_socket(Forwarder *forwarder, Port *port, const struct pollfd *polled) {
    if (polled->revents & POLLERR) clear_error(polled->fd);
    if (!(polled->revents & POLLIN)) return false;
    bool has_more = port_receive(port, polled->fd, &forwarder->inbox, forwarder_accept, forwarder);
    forwarder_release(forwarder);
    return has_more;
}

/* Returns whether some port may have more input. */
static bool run_round(Forwarder *forwarder, const struct pollfd *polled, uint64_t tick_ns) {
    read_clock(forwarder);
    bool ticked = forwarder->now_ns >= forwarder->next_tick_ns, input_remains = false;
    if (ticked) forwarder->next_tick_ns = tick_after(forwarder, forwarder->now_ns, tick_ns);
    for (size_t i = 0; i < forwarder->port_count; i++) {
        Port *port = &forwarder->ports[i];
        bool writable = polled[i].revents & POLLOUT || port->peer.blocks_outbox;
        if (writable) port_flush(port);
        forwarder_deliver(forwarder, port);
        if (ticked || writable) forwarder_drain(forwarder, port);
        forwarder_release(forwarder);
    }
    const struct pollfd *worker = polled + forwarder->port_count;
    for (size_t i = 0; i < forwarder->port_count; i++) {
        Port *port = &forwarder->ports[i];
        const struct pollfd *last_worker = worker + port->workers.count;
        input_remains |= read_socket(forwarder, port, &polled[i]);
        while (worker < last_worker) input_remains |= read_socket(forwarder, port, worker++);
        workers_close_idle(port, forwarder->started_ns + forwarder->now_ns);
    }
    for (size_t i = 0; i < forwarder->port_count; i++)
        if (!forwarder->ports[i].outbox->blocked) port_flush(&forwarder->ports[i]);
    measure_load(forwarder);
    return input_remains;
}

/* Shaped links keep their rate only if the thread wakes on time, so it asks for real-time priority.
 * With an unshaped port its work has no bound and could starve others, so then it does not. */
static void raise_priority(const Forwarder *forwarder) {
    prctl(PR_SET_TIMERSLACK, 1000);
    for (size_t i = FIRST_DATA_PORT; i < forwarder->port_count; i++)
        if (forwarder->ports[i].egress.config.rate == 0) return;
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
}

static void *run(void *argument) {
    Forwarder *forwarder = argument;
    struct pollfd polled[FIRST_POLLED_PORT + DATAPATH_DROP_PORT * (1 + WORKER_SOCKETS)];
    uint64_t tick_ns = choose_tick(forwarder);
    bool input_remains = false;
    raise_priority(forwarder);
    do {
        wait_for_work(forwarder, polled, tick_ns, input_remains);
        input_remains = run_round(forwarder, polled + FIRST_POLLED_PORT, tick_ns);
    } while (!polled[0].revents);
    return NULL;
}

int forwarder_start(Forwarder *forwarder) {
    int error = ws_start_thread(&forwarder->thread, "wiresum-switch", run, forwarder);
    forwarder->running = error == 0;
    return error;
}

void forwarder_stop(Forwarder *forwarder) {
    if (!forwarder->running) return;
    eventfd_t signals;
    eventfd_write(forwarder->stop_fd, 1);
    pthread_join(forwarder->thread, NULL);
    eventfd_read(forwarder->stop_fd, &signals);
    forwarder->running = false;
}
