#include "gateway.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "edge.h"

/* A datagram and a packet both have their job's id and epoch here. */
#define NAME_AT 2
#define NAME_BYTES 6

/* From 10.0.0.2 to port 30547 of 10.0.0.1, with the checksum for a length of zero. */
static const uint8_t HEADERS[EDGE_HEADER_BYTES] =
    "\x02\0\0\0\0\x01\x02\0\0\0\0\x02\x08\0"
    "\x45\0\0\0\0\0\x40\0\x40\x11\x26\xeb\x0a\0\0\x02\x0a\0\0\x01"
    "\0\0\x77\x53\0\0\0";
#define SOURCE_PORT 1 /* The program does not read it. */

typedef struct Served {
    uint8_t name[NAME_BYTES];
    unsigned server, size;
    ws_tunnels *tunnels;
    bool awaits_flush;
    struct Served *next_to_flush;
} Served;

struct Gateway {
    ws_burst_sender *send;
    void *context;
    Served *jobs[GATEWAY_JOBS];
    Served *first_to_flush;
    GatewayCounts counts;
};

typedef struct {
    GatewayHandler *handle;
    void *context;
} Arrival;

Gateway *gateway_create(ws_burst_sender *send, void *context) {
    Gateway *gateway = calloc(1, sizeof *gateway);
    if (!gateway) return NULL;
    gateway->send = send;
    gateway->context = context;
    return gateway;
}

static void forget(Gateway *gateway, unsigned id) {
    Served *job = gateway->jobs[id];
    if (!job) return;
    Served **link = &gateway->first_to_flush;
    while (*link && *link != job) link = &(*link)->next_to_flush;
    if (*link) *link = job->next_to_flush;
    ws_tunnels_free(job->tunnels);
    free(job);
    gateway->jobs[id] = NULL;
}

void gateway_destroy(Gateway *gateway) {
    for (unsigned id = 0; gateway && id < GATEWAY_JOBS; id++) forget(gateway, id);
    free(gateway);
}

static void write_name(uint8_t name[NAME_BYTES], uint16_t id, uint32_t epoch) {
    memcpy(name, &(uint16_t){htons(id)}, sizeof id);
    memcpy(name + sizeof id, &(uint32_t){htonl(epoch)}, sizeof epoch);
}

static Served *find(const Gateway *gateway, const uint8_t name[NAME_BYTES]) {
    unsigned id = name[0] << 8 | name[1];
    Served *job = id < GATEWAY_JOBS ? gateway->jobs[id] : NULL;
    return job && !memcmp(job->name, name, NAME_BYTES) ? job : NULL;
}

static Served *add(Gateway *gateway, const GatewayJob *wanted) {
    forget(gateway, wanted->id);
    Served *job = malloc(sizeof *job);
    if (!job) return NULL;
    *job = (Served){.server = wanted->server, .size = wanted->size};
    write_name(job->name, wanted->id, wanted->epoch);
    job->tunnels = ws_tunnels_new(wanted->id, wanted->epoch, job->size,
                                  WS_FIRST_SERVER + job->server, gateway->send, gateway->context);
    if (job->tunnels) return gateway->jobs[wanted->id] = job;
    free(job);
    return NULL;
}

bool gateway_open(Gateway *gateway, const GatewayJob *wanted) {
    if (wanted->id >= GATEWAY_JOBS || wanted->server >= WS_MAX_SERVERS || wanted->size == 0 ||
        wanted->size > WS_MAX_RANKS)
        return false;
    uint8_t name[NAME_BYTES];
    write_name(name, wanted->id, wanted->epoch);
    Served *job = find(gateway, name);
    if (!job || job->server != wanted->server || job->size != wanted->size)
        job = add(gateway, wanted);
    bool opened = job != NULL;
    for (unsigned rank = 0; opened && rank < wanted->size; rank++)
        opened = ws_tunnels_open(job->tunnels, rank, &wanted->ranks[rank], wanted->key);
    if (!opened) forget(gateway, wanted->id);
    return opened;
}

void gateway_close(Gateway *gateway, uint16_t id, uint32_t epoch) {
    uint8_t name[NAME_BYTES];
    write_name(name, id, epoch);
    if (find(gateway, name)) forget(gateway, id);
}

static void flush_later(Gateway *gateway, Served *job) {
    if (job->awaits_flush) return;
    job->awaits_flush = true;
    job->next_to_flush = gateway->first_to_flush;
    gateway->first_to_flush = job;
}

static void take_packet(void *context, uint8_t *packet, size_t length) {
    const Arrival *arrival = context;
    edge_wrap(HEADERS, packet - EDGE_HEADER_BYTES, length, htons(SOURCE_PORT));
    arrival->handle(arrival->context, packet - EDGE_HEADER_BYTES, EDGE_HEADER_BYTES + length);
}

void gateway_receive(Gateway *gateway, const uint8_t *datagram, size_t length, ws_time now,
                     GatewayHandler *handle, void *context) {
    Served *job = length < NAME_AT + NAME_BYTES ? NULL : find(gateway, datagram + NAME_AT);
    Arrival arrival = {handle, context};
    if (!job)
        gateway->counts.stray++;
    else if (!ws_tunnels_receive(job->tunnels, datagram, length, now, take_packet, &arrival))
        gateway->counts.unverified++;
    else
        flush_later(gateway, job); /* It may have been a ping. */
}

void gateway_send(Gateway *gateway, const uint8_t *frame, size_t length, ws_time now) {
    Outgoing packet = {frame, (uint32_t)length, 0};
    bool is_packet = edge_unwrap(&packet) && packet.length >= WS_HEADER_BYTES &&
                     packet.length <= WS_HEADER_BYTES + WS_BLOCK_BYTES && packet.length % 4 == 0;
    Served *job = is_packet ? find(gateway, packet.bytes + NAME_AT) : NULL;
    unsigned rank = ntohs(packet.udp_port) - 1u;
    if (job && rank < job->size &&
        ws_tunnels_send(job->tunnels, rank, packet.bytes, packet.bytes + WS_HEADER_BYTES,
                        packet.length - WS_HEADER_BYTES, now))
        flush_later(gateway, job);
    else
        gateway->counts.no_tunnel++;
}

ws_time gateway_flush(Gateway *gateway, ws_time now) {
    ws_time next = WS_NEVER;
    for (Served **link = &gateway->first_to_flush, *job; (job = *link);) {
        ws_time due = WS_NEVER;
        if (ws_tunnels_expects_more(job->tunnels))
            due = ws_tunnels_flush_whole(job->tunnels, now);
        else
            ws_tunnels_flush(job->tunnels);
        next = ws_earlier(next, due);
        job->awaits_flush = due != WS_NEVER;
        if (job->awaits_flush)
            link = &job->next_to_flush;
        else
            *link = job->next_to_flush;
    }
    return next;
}

GatewayCounts gateway_counts(const Gateway *gateway) { return gateway->counts; }
