#define _GNU_SOURCE
#include "io/splicer.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "io/socket.h"

/* Earlier kernels do not cut spliced pages into datagrams. */
#define FIRST_LINUX "6.5"
#define PIPE_BYTES (128 << 10)

void ws_splicer_open(ws_splicer *splicer, int socket) {
    struct utsname system;
    *splicer = (ws_splicer){.socket = socket};
    if (uname(&system) || strverscmp(system.release, FIRST_LINUX) < 0) return;
    splicer->is_open = !pipe2(splicer->pipe, O_CLOEXEC | O_NONBLOCK);
    if (splicer->is_open && (fcntl(splicer->pipe[1], F_SETPIPE_SZ, PIPE_BYTES) < 0 ||
                             fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK)))
        ws_splicer_close(splicer);
}

void ws_splicer_close(ws_splicer *splicer) {
    if (!splicer->is_open) return;
    close(splicer->pipe[0]);
    close(splicer->pipe[1]);
    splicer->is_open = false;
}

static void empty_pipe(const ws_splicer *splicer) {
    uint8_t ignored[4096];
    while (read(splicer->pipe[0], ignored, sizeof ignored) > 0) continue;
}

static bool is_from_the_network(int error) {
    return error == EAGAIN || error == ENOBUFS || error == ECONNREFUSED || error == ENETUNREACH ||
           error == EHOSTUNREACH || error == ENETDOWN;
}

bool ws_splicer_send(ws_splicer *splicer, const uint8_t *bytes, size_t length, size_t count) {
    if (!splicer->is_open || !ws_set_option(splicer->socket, SOL_UDP, UDP_SEGMENT, length))
        return false;
    ssize_t total = length * count;
    errno = 0;
    bool sent = vmsplice(splicer->pipe[1], &(struct iovec){(void *)bytes, total}, 1,
                         SPLICE_F_NONBLOCK) == total &&
                splice(splicer->pipe[0], NULL, splicer->socket, NULL, total, 0) == total;
    /* Trouble on the way passes. Anything else would happen again. */
    if (!sent && is_from_the_network(errno))
        empty_pipe(splicer);
    else if (!sent)
        ws_splicer_close(splicer);
    ws_set_option(splicer->socket, SOL_UDP, UDP_SEGMENT, 0);
    return sent;
}
