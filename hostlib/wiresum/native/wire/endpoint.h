/* One rank's end of a job: who it is, what time it is, its counters, and its way to send. The
 * layers above share this, and keep the rest of their state to themselves. */
#pragma once

#include <stdlib.h>

#include "base/outcome.h"
#include "wire/transport.h"

#define WS_MAX_WINDOW 1024

typedef struct {
    unsigned rank, size;
    uint16_t job;
    uint32_t epoch;
    unsigned window; /* The chunks that may be in flight. A power of two. */
    unsigned blocks; /* In one packet. */
    ws_time timeout;
} ws_config;

/* These become the fields of wiresum.Stats. */
/* clang-format off */
#define WS_EACH_STATISTIC(F)                                                                       \
    F(bytes_sent) F(bytes_received) F(packets_sent) F(packets_received) F(packets_damaged)         \
    F(packets_foreign) F(chunks_in_switch) F(chunks_on_host) F(chunks_repaired) F(chunks_marked)   \
    F(retransmits) F(repair_requests) F(repair_timeouts) F(repairs_from_cache)                     \
    F(repairs_collected) F(segments_resent) F(segment_timeouts) F(collective_nanoseconds)          \
    F(step_bytes) F(collectives_planned) F(values_zeroed)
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
    ws_ranks everyone, others;
    ws_time now;
    ws_time progress_at; /* When any work last moved. Timeouts count from here. */
    uint64_t completions, random;
    bool out_of_memory;
    ws_statistics statistics;
} ws_endpoint;

/* False if the configuration is out of range. */
bool ws_endpoint_init(ws_endpoint *endpoint, const ws_config *config,
                      const ws_transport *transport);
/* Gives zeroed memory. After a NULL, the engine fails when it next advances. */
void *ws_allocate(ws_endpoint *endpoint, size_t bytes);
/* Lengthens a wait at random, by up to a quarter. Ranks that retried in step would overflow the
 * same queue in the same way each time. */
ws_time ws_jittered(ws_endpoint *endpoint, ws_time wait);
void ws_complete(ws_endpoint *endpoint, ws_outcome *outcome, ws_outcome value);

/* Fills in the job, the epoch and the payload check. Returns the packet. */
const ws_packet *ws_seal(const ws_endpoint *endpoint, ws_packet *packet);
void ws_transmit(ws_endpoint *endpoint, const ws_packet *sealed, unsigned peer, uint8_t flags);
/* Saves the copy, for a payload that stays in place and has room for its header before it. */
void ws_transmit_in_place(ws_endpoint *endpoint, const ws_packet *sealed, unsigned peer);
/* Sends a packet that has no payload. */
void ws_request(ws_endpoint *endpoint, ws_kind kind, uint64_t sequence, unsigned peer);
/* Whether a packet is of this job, and for this rank. */
bool ws_is_for(const ws_endpoint *endpoint, const ws_packet *packet);
