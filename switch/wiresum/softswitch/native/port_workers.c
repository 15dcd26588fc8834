/* A stock kernel gives a socket room for only one worker's window, and the switch cannot make
 * workers wait. So each further worker of an edge gets a socket of its own, at the same address and
 * connected to the worker. The kernel then delivers that worker's datagrams to it. A gateway must
 * open nothing for a stranger, so it has its sockets from the start, and the kernel picks one by a
 * hash of the sender's address. */
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "port.h"

#define IDLE_NS 5000000000u

/* For one worker, or with NULL for any. -1 on failure, and the port's own socket must do. */
static int open_socket(const Port *port, const struct sockaddr_in *worker) {
    struct sockaddr_storage own;
    socklen_t own_bytes = sizeof own;
    if (getsockname(port->fd, (struct sockaddr *)&own, &own_bytes)) return -1;
    int fd = socket(own.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    ws_set_option(fd, SOL_UDP, UDP_GRO, 1);
    ws_set_option(fd, SOL_IPV6, IPV6_V6ONLY, 0);
    if (ws_set_option(port->fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        ws_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        ws_set_option(fd, SOL_SOCKET, SO_RCVBUF, INT32_MAX / 2) &&
        !bind(fd, (struct sockaddr *)&own, own_bytes) &&
        (!worker || !connect(fd, (const struct sockaddr *)worker, sizeof *worker)))
        return fd;
    close(fd);
    return -1;
}

void workers_notice(Port *port, const struct sockaddr_in *source, uint64_t now_ns) {
    Workers *workers = &port->workers;
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->sockets[i].udp_port == source->sin_port) {
            workers->sockets[i].idle_at_ns = now_ns + IDLE_NS;
            return;
        }
    }
    WorkerSocket worker = {port->fd, source->sin_port, now_ns + IDLE_NS};
    if (workers->first.udp_port == worker.udp_port || now_ns >= workers->first.idle_at_ns)
        workers->first = worker;
    else if (workers->count < WORKER_SOCKETS && (worker.fd = open_socket(port, source)) >= 0)
        workers->sockets[workers->count++] = worker;
}

void workers_spread(Port *port) {
    Workers *workers = &port->workers;
    for (int fd; workers->count < WORKER_SOCKETS && (fd = open_socket(port, NULL)) >= 0;)
        workers->sockets[workers->count++] = (WorkerSocket){.fd = fd, .idle_at_ns = UINT64_MAX};
}

static uint64_t overflows_of(int fd) {
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    return memory[SK_MEMINFO_DROPS];
}

void workers_close_idle(Port *port, uint64_t now_ns) {
    Workers *workers = &port->workers;
    for (size_t i = workers->count; i--;) {
        if (now_ns < workers->sockets[i].idle_at_ns) continue;
        workers->past_overflows += overflows_of(workers->sockets[i].fd);
        close(workers->sockets[i].fd);
        workers->sockets[i] = workers->sockets[--workers->count];
    }
}

uint64_t workers_overflows(const Port *port) {
    uint64_t overflows = port->workers.past_overflows;
    for (size_t i = 0; i < port->workers.count; i++)
        overflows += overflows_of(port->workers.sockets[i].fd);
    return overflows;
}
