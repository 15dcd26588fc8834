/* One rank's end of a job: who it is, what time it is, its counters, and its way to send. The
 * layers above share this, and keep the rest of their state to themselves. */
#pragma once

#include <stdlib.h>

#include "base/outcome.h"
#include "wire/routes.h"
#include "wire/transport.h"

#define WS_MAX_WINDOW 1024
/* A handshake must hold two bytes for each chunk of it. */
#define WS_MAX_ROUTED_WINDOW 512

typedef struct {
    unsigned rank, size;
    uint16_t job;
    uint32_t epoch;
    unsigned window; /* The chunks that may be in flight. A power of two. */
    unsigned blocks; /* In one packet. */
    ws_time timeout;
    /* For a job of one domain on a routed network. It has no tunnels, and so trusts no datagram. */
    bool is_offline;
    /* The rest is read only while the engine is made. */
    const uint8_t *domains; /* For ws_domains_init. */
    /* On a routed network, the job's key and each rank's address. Otherwise NULL. */
    const uint8_t *key;
    const ws_udp_address *addresses;
} ws_config;

/* These become the fields of wiresum.Stats. */
/* clang-format off */
#define WS_EACH_STATISTIC(F)                                                                       \
    F(bytes_sent) F(bytes_received) F(packets_sent) F(packets_received) F(packets_damaged)         \
    F(packets_foreign) F(chunks_in_switch) F(chunks_on_host) F(chunks_repaired) F(chunks_marked)   \
    F(retransmits) F(repair_requests) F(repair_timeouts) F(repairs_from_cache)                     \
    F(repairs_collected) F(segments_resent) F(segment_timeouts) F(collective_nanoseconds)          \
    F(step_bytes) F(collectives_planned) F(values_zeroed) F(bytes_shared) F(chunks_skipped)
/* clang-format on */

typedef struct {
#define WS_DECLARE(name) uint64_t name;
    WS_EACH_STATISTIC(WS_DECLARE)
#undef WS_DECLARE
} ws_statistics;

typedef struct {
    ws_config config;
    const ws_transport *transport;
    size_t payload_bytes;
    ws_domains domains;
    ws_routes routes;
    ws_ranks others;
    ws_time now;
    ws_time progress_at; /* When any work last moved. Timeouts count from here. */
    uint64_t completions, random;
    bool out_of_memory;
    bool omits_zeros; /* A handshake has shown that every rank takes WS_TRIMMED. */
    ws_statistics statistics;
} ws_endpoint;

static inline bool ws_is_routed(const ws_endpoint *endpoint) { return endpoint->routes.tunnels; }

/* For a zeroed endpoint. False if the configuration is out of range. Free it even then. */
bool ws_endpoint_init(ws_endpoint *endpoint, const ws_config *config,
                      const ws_transport *transport);
void ws_endpoint_free(ws_endpoint *endpoint);
/* Gives zeroed memory. After a NULL, the engine fails when it next advances. */
void *ws_allocate(ws_endpoint *endpoint, size_t bytes);
/* Lengthens a wait at random, by up to a quarter. Ranks that retried in step would overflow the
 * same queue in the same way each time. */
ws_time ws_jittered(ws_endpoint *endpoint, ws_time wait);
void ws_complete(ws_endpoint *endpoint, ws_outcome *outcome, ws_outcome value);

/* Gives a domain's contribution its payload check, so that merging can add it to others. */
void ws_seal(const ws_endpoint *endpoint, ws_packet *contribution);
/* Sends through memory to ranks of this domain, and over the network to all others. The network
 * carries just the header of a result that is WS_FOR_OWNER, and may trim other sums' zeros. */
void ws_transmit(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer, uint8_t flags);
/* On a cabled fabric, saves the copy of a payload that stays in place and has room for its header
 * before it. */
void ws_transmit_in_place(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer);
/* Sends a contribution to a server, which passes on to its `owner` what it cannot finish. */
void ws_transmit_to_server(ws_endpoint *endpoint, const ws_packet *packet, unsigned owner,
                           unsigned server);
/* Multicasts to one other site alone, by way of this rank's domain. */
void ws_transmit_to_site(ws_endpoint *endpoint, const ws_packet *packet, unsigned rank,
                         uint8_t flags);
/* Passes a multicast that asks for it on to the rest of this site. */
void ws_relay(ws_endpoint *endpoint, ws_packet *packet);
/* Sends a packet to a rank of this domain, and returns where to write its payload. It is then sure
 * to arrive. NULL if there is no room. */
uint8_t *ws_room_at_neighbour(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer);
/* Sends a packet that has no payload. */
void ws_request(ws_endpoint *endpoint, ws_kind kind, uint64_t sequence, unsigned peer);
/* Gives a datagram to the other ranks of this domain. */
void ws_share_with_domain(ws_endpoint *endpoint, const uint8_t *header, const uint8_t *payload,
                          size_t length);
/* Gives a packet that came WS_TRIMMED its full payload again, in `room`. */
void ws_restore_zeros(const ws_endpoint *endpoint, ws_packet *packet, uint8_t *room);
/* Whether a packet is of this job, and for this rank. If so, fills in its `source`. */
bool ws_accept(const ws_endpoint *endpoint, ws_packet *packet);

/* On a routed network, a ping's round trip to the farthest rank when no queue delays it, or 0. */
ws_time ws_farthest_rtt(const ws_endpoint *endpoint);
