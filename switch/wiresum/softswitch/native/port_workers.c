/* A stock kernel gives a socket room for only one worker's window, and the switch cannot make
 * workers wait. So each further worker of an edge gets a socket of its own, at the same address and
 * connected to the worker. The kernel then delivers that worker's datagrams to it. */
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "port.h"

#define IDLE_NS 5000000000u

static bool set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

/* -1 on failure, and the worker goes on sharing the edge's socket. */
static int open_socket(const Port *port, const struct sockaddr_in *worker) {
    struct sockaddr_in edge;
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    set_option(fd, SOL_UDP, UDP_GRO, 1);
    if (!getsockname(port->fd, (struct sockaddr *)&edge, &(socklen_t){sizeof edge}) &&
        set_option(port->fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        set_option(fd, SOL_SOCKET, SO_RCVBUF, INT32_MAX / 2) &&
        !bind(fd, (struct sockaddr *)&edge, sizeof edge) &&
        !connect(fd, (const struct sockaddr *)worker, sizeof *worker))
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
