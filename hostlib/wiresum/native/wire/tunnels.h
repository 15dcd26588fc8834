/* Carries one job's packets between its nodes on a routed network. docs/routed.md has the format.
 *
 * A node is a rank or a summing server, and has a tunnel to each other node. A tunnel packs packets
 * into datagrams that fit its path's MTU, which it finds as it goes, and signs them. It takes only
 * datagrams that its far end has signed, and each of those once. It has no socket and no timer. */
#pragma once

#include "wire/packet.h"
#include "wire/path_mtu.h"
#include "wire/siphash.h"

/* A rank's node is its rank, and a server's is this plus its number. */
#define WS_FIRST_SERVER 4096
#define WS_MAX_SERVERS 64
#define WS_TUNNEL_KEY_BYTES WS_SIPHASH_KEY_BYTES
#define WS_LEAST_PING 80 /* The smallest ping, with the headers of IPv6 and UDP. */

typedef struct {
    uint8_t ip[16];  /* IPv6, or IPv4 as ::ffff:a.b.c.d. */
    uint8_t port[2]; /* Big-endian. */
} ws_udp_address;

static inline bool ws_is_ipv4(const ws_udp_address *address) {
    return !ws_load_u64(address->ip) && ws_load_u64(address->ip + 8) >> 32 == 0xffff;
}

/* Sends `length` bytes as datagrams of `each` bytes, of which the last may be shorter. */
typedef void ws_burst_sender(void *context, const ws_udp_address *to, const uint8_t *bytes,
                             size_t length, size_t each);
/* Takes a packet in the format of packet.h. The WS_HEADER_BYTES before it are the handler's too. */
typedef void ws_packet_handler(void *context, uint8_t *packet, size_t length);

/* What pings and datagrams have shown of the path to a node. */
typedef struct {
    uint64_t answers;
    ws_time shortest_rtt; /* WS_NEVER before the first answer. */
    ws_time latest_rtt;
    unsigned largest_mtu;   /* Of any ping that was answered. */
    unsigned mtu;           /* The one in use. */
    uint64_t taken, missed; /* Its datagrams that came, and the gaps among their counters. */
} ws_path;

typedef struct ws_tunnels ws_tunnels;

/* For node `own` of a job of `size` ranks. NULL if memory is short. */
ws_tunnels *ws_tunnels_new(uint16_t job, uint32_t epoch, unsigned size, unsigned own,
                           ws_burst_sender *send, void *context);
void ws_tunnels_free(ws_tunnels *tunnels);

/* Opens the tunnel to a node, afresh unless it is open with this key. False if there is no such
 * node. */
bool ws_tunnels_open(ws_tunnels *tunnels, unsigned node, const ws_udp_address *address,
                     const uint8_t key[WS_TUNNEL_KEY_BYTES]);
void ws_tunnels_close(ws_tunnels *tunnels, unsigned node);

/* Queues a packet of at most one block, and returns false if it has no tunnel or no memory. */
bool ws_tunnels_send(ws_tunnels *tunnels, unsigned node, const uint8_t *header,
                     const uint8_t *payload, size_t length, ws_time now);
/* Sends all that is queued. */
void ws_tunnels_flush(ws_tunnels *tunnels);
/* For a caller that will soon send more. It keeps back, for a moment, the end of a packet that
 * would need a datagram of its own. Returns when to call again. */
ws_time ws_tunnels_flush_whole(ws_tunnels *tunnels, ws_time now);
/* Whether the latest data ended within a packet, as it does while its sender has more to send. */
bool ws_tunnels_expects_more(const ws_tunnels *tunnels);
/* Hands over the packets that a datagram completes. The handler may send, but not open or close.
 * False, with nothing changed or sent, if the datagram is stray, forged or replayed. */
bool ws_tunnels_receive(ws_tunnels *tunnels, const uint8_t *datagram, size_t length, ws_time now,
                        ws_packet_handler *handler, void *context);

/* Sends a ping that fills an IP packet of `mtu` bytes, from WS_LEAST_PING to WS_MOST_MTU, or with 0
 * the smallest. */
void ws_tunnels_ping(ws_tunnels *tunnels, unsigned node, unsigned mtu, ws_time now);
ws_path ws_tunnels_path(const ws_tunnels *tunnels, unsigned node);
