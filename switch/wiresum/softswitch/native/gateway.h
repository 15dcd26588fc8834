/* Makes a switch a summing server, by joining one of its ports to the tunnels of the jobs that it
 * serves. It has no socket and no clock.
 *
 * To the program, every rank is on one host behind that port, at the UDP port of its rank plus one.
 * A packet that comes out of a tunnel becomes a frame from that host, 10.0.0.2, to the service at
 * 10.0.0.1. A frame that leaves the port goes into a tunnel of the job that its packet names.
 *
 * A tunnel does not carry a packet's job and epoch, but gives it its own. So a rank can speak only
 * in its job, though all jobs share the port. */
#pragma once

#include "wire/tunnels.h"

#define GATEWAY_JOBS 1024 /* Job ids are below this, as in the P4. */

/* What was refused. None of it is answered. */
typedef struct {
    uint64_t stray;      /* a datagram that names no job of this server */
    uint64_t unverified; /* one that names a job, but is forged, damaged or replayed */
    uint64_t no_tunnel;  /* a frame from the program that is for no rank of a job here */
} GatewayCounts;

typedef struct {
    uint16_t id;
    uint32_t epoch;
    unsigned server; /* this server's number */
    const uint8_t *key;
    const ws_udp_address *ranks;
    unsigned size;
} GatewayJob;

typedef struct Gateway Gateway;
typedef void GatewayHandler(void *context, const uint8_t *frame, size_t length);

/* NULL if memory is short. */
Gateway *gateway_create(ws_burst_sender *send, void *context);
void gateway_destroy(Gateway *gateway);

/* Serves a job in place of any other with its id. Given the same job again, it changes nothing.
 * False if the job is out of range, or memory is short. */
bool gateway_open(Gateway *gateway, const GatewayJob *job);
void gateway_close(Gateway *gateway, uint16_t id, uint32_t epoch);

/* Hands over the frames that a datagram completes. The handler may send, but not open or close. */
void gateway_receive(Gateway *gateway, const uint8_t *datagram, size_t length, ws_time now,
                     GatewayHandler *handle, void *context);

/* Takes a frame that leaves the port. It is copied, and goes at the next flush or before. */
void gateway_send(Gateway *gateway, const uint8_t *frame, size_t length, ws_time now);
/* While a job's ranks are in mid-stream, it keeps back the end of a packet that would need a
 * datagram of its own. Returns when to call again, if nothing else happens, or WS_NEVER. */
ws_time gateway_flush(Gateway *gateway, ws_time now);

GatewayCounts gateway_counts(const Gateway *gateway);
