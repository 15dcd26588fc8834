/* Loopback drops what a socket has no room for, and does not tell the sender. A tunnel that can see
 * its peer's socket waits for room instead, so a backlog forms in the port's queue, where the
 * program can mark it. */
#include <linux/sock_diag.h>
#include <sys/socket.h>

#include "io/monotonic.h"
#include "port.h"

/* A peer that has not read for this long is taken for dead, and the port stops waiting for it. */
#define LONGEST_WAIT_NS 1000000000
#define RECORD_BYTES 1024 /* More than the kernel charges for its records of a message. */
#define UNPAGED_BYTES 16384

/* An upper bound on how much of a socket's buffer a message uses. The kernel keeps a short one in
 * a single allocation, whose size is a power of two. */
static size_t charge(size_t bytes) {
    return (bytes < UNPAGED_BYTES ? 2 * bytes : bytes + UNPAGED_BYTES / 4) + RECORD_BYTES;
}

static void measure(Peer *peer, size_t wanted) {
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    getsockopt(peer->fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    uint32_t size = memory[SK_MEMINFO_RCVBUF], used = memory[SK_MEMINFO_RMEM_ALLOC];
    peer->room = used < size ? size - used : 0;
    if (!used && peer->room < wanted)
        peer->room = wanted; /* An empty socket takes a message of any size. */
}

bool peer_takes(Peer *peer, size_t bytes, bool is_next) {
    size_t wanted = charge(bytes);
    if (peer->room < wanted && is_next) measure(peer, wanted);
    if (peer->room >= wanted) {
        peer->room -= wanted;
        peer->full_since_ns = 0;
        return true;
    }
    if (!is_next) return false;
    uint64_t now_ns = ws_monotonic_now();
    if (!peer->full_since_ns) peer->full_since_ns = now_ns;
    return now_ns - peer->full_since_ns >= LONGEST_WAIT_NS;
}
