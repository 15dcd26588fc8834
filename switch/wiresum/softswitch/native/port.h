/* A switch port: a socket that moves frames in batches, and a link model for each direction.
 *
 * A port is a network interface, a tunnel to another switch, an edge, which stands in for a host's
 * network stack, or a summing server's gateway. config.py describes the four. */
#pragma once

#include <netinet/in.h>

#include "edge.h"
#include "gateway.h"
#include "io/socket.h"
#include "link.h"

#define VLAN_TAG_BYTES 4

#define INBOX_MESSAGES 32
#define INBOX_MESSAGE_BYTES (EDGE_HEADER_BYTES + 65536)

#define OUTBOX_FRAMES 128
/* About one offloaded burst, so that a multicast's copies stay in the cache until they are sent. */
#define OUTBOX_BYTES (66 * 1024)

/* Where datagrams are received. All of a switch's ports share one. */
typedef struct {
    uint8_t messages[INBOX_MESSAGES][INBOX_MESSAGE_BYTES];
} Inbox;

typedef struct {
    Outgoing frames[OUTBOX_FRAMES];
    size_t count, used, last_used;
    bool blocked; /* the socket's buffer is full, or its peer's */
    uint8_t bytes[OUTBOX_BYTES + DATAPATH_MAX_FRAME];
} Outbox;

/* Losses that the link model does not see. */
typedef struct {
    uint64_t too_long;
    uint64_t program;     /* the P4 dropped the frame */
    uint64_t no_program;  /* or there was none, or it was replaced meanwhile */
    uint64_t no_port;     /* it chose a port that does not exist */
    uint64_t not_udp;     /* an edge cannot hand the frame to a worker */
    uint64_t send_failed; /* the kernel refused it */
} PortLosses;

#define WORKER_SOCKETS 16

typedef struct {
    int fd;
    uint16_t udp_port; /* the worker's, in network order */
    uint64_t idle_at_ns;
} WorkerSocket;

/* The further sockets of an edge or a gateway, where the system caps socket buffers. */
typedef struct {
    bool need_sockets;
    WorkerSocket first; /* the one worker that uses the edge's own socket */
    WorkerSocket sockets[WORKER_SOCKETS];
    size_t count;
    uint64_t past_overflows;
} Workers;

/* The socket at a tunnel's far end. */
typedef struct {
    int fd;      /* -1 if unknown */
    size_t room; /* a lower bound on its free buffer, in the kernel's accounting */
    uint64_t full_since_ns;
    bool blocks_outbox;
} Peer;

typedef struct {
    uint16_t number;
    int fd;
    uint32_t max_frame;

    /* Interfaces only: a TPACKET_V2 receive ring. */
    uint8_t *ring;
    size_t ring_bytes, slot_bytes, next_slot;

    /* Edges only: the headers to put on a datagram, with zero lengths and source port. */
    bool is_edge;
    uint8_t edge_header[EDGE_HEADER_BYTES];
    Workers workers;

    /* Gateways only. Their frames wait in the tunnels, and not in the outbox. */
    Gateway *gateway;
    ws_socket socket;
    ws_time read_at, flush_at; /* on the monotonic clock */

    Peer peer;

    bool offloads;    /* an interface whose frames each follow a virtio_net_hdr */
    bool can_segment; /* the kernel takes a burst of UDP datagrams in one piece */
    bool coalescing;  /* the last read brought datagrams joined by UDP_GRO */
    uint64_t recent_bytes;

    Link ingress, egress;
    PortLosses ingress_losses, egress_losses;
    Outbox *outbox;
} Port;

typedef void FrameHandler(void *context, Port *port, const uint8_t *frame, size_t length);

/* Hands one batch of the frames that wait at one of the port's sockets to `handle`, without
 * blocking. True if more may wait. */
bool port_receive(Port *port, int fd, Inbox *inbox, FrameHandler *handle, void *context);

static inline bool port_must_flush(const Port *port) {
    const Outbox *outbox = port->outbox;
    return !outbox->blocked && (outbox->count + LINK_MAX_COPIES > OUTBOX_FRAMES ||
                                outbox->used + outbox->last_used > OUTBOX_BYTES);
}

/* Room for one frame of any length, unless the port must flush. NULL while the socket is full. */
static inline uint8_t *port_reserve(Port *port) {
    return port->outbox->blocked ? NULL : port->outbox->bytes + port->outbox->used;
}

/* Adds copies of the frame that was written to the reserved room to the next flush. */
void port_commit(Port *port, size_t length, unsigned copies);

/* Sends what was committed, or as much as the socket takes. */
void port_flush(Port *port);

/* Makes a port on a UDP socket a gateway, which must then stay in place. False if memory is short.
 */
bool port_open_gateway(Port *port);
void port_enter_gateway(Port *port, const uint8_t *datagram, size_t length, FrameHandler *handle,
                        void *context);
void port_flush_gateway(Port *port);

/* Records that a worker has sent to an edge, and opens a socket for it if it needs one. */
void workers_notice(Port *port, const struct sockaddr_in *source, uint64_t now_ns);
/* Opens sockets among which the kernel divides a gateway's senders. They never count as idle. */
void workers_spread(Port *port);
void workers_close_idle(Port *port, uint64_t now_ns);
/* What the kernel has dropped at the workers' sockets. */
uint64_t workers_overflows(const Port *port);

/* Whether to send a message of this length to the peer now. If so, it is counted as sent.
 * `is_next` says that all messages counted earlier have been sent, so the peer's socket can be
 * measured again. */
bool peer_takes(Peer *peer, size_t bytes, bool is_next);

/* Whether the MTU allows the frame. As in Linux, a VLAN tag does not count. */
static inline bool port_allows(const Port *port, const uint8_t *frame, size_t length) {
    return length <= port->max_frame ||
           (length <= port->max_frame + VLAN_TAG_BYTES && frame[12] == 0x81 && frame[13] == 0);
}
