/* Switches, hosts and the wires between them, in virtual time. Nothing here knows Python.
 *
 * On a routed network the first switches are the hosts' summing servers, one for each and with no
 * wires, and the rest are routers. */
#pragma once

#include <string.h>

#include "chance.h"
#include "edge.h"
#include "gateway.h"
#include "io/driver.h"
#include "link.h"

typedef struct Network Network;
typedef struct Timer Timer;

/* Part of whatever it wakes, which CONTAINER finds. */
struct Timer {
    ws_time at;
    void (*fire)(Network *network, Timer *timer);
};

#define CONTAINER(pointer, Type, member) ((Type *)((char *)(pointer) - offsetof(Type, member)))

typedef struct {
    ws_time at;
    uint64_t order;
    Timer *timer;
} Event;

/* One direction of a cable. Nodes are numbered switches first, then hosts. */
typedef struct {
    Link link;
    unsigned source, target;
    uint16_t target_port;
    ws_time delay, lateness;
    double corrupt, late;
    uint64_t corrupted, made_late;
    size_t mtu, queue_bytes; /* Limits on a routed network, and otherwise 0. */
    size_t queued_bytes;
    Timer departure, arrival;
} Wire;

typedef struct {
    Datapath *datapath; /* NULL while the switch is down. */
    ws_time booted_at;
    Wire *wires[DATAPATH_DROP_PORT]; /* By the port that they leave. */
} Switch;

/* A rank of a job that a server was told of. */
typedef struct {
    uint32_t epoch;
    ws_udp_address address;
} Guest;

typedef struct {
    Network *network;
    uint8_t edge_header[EDGE_HEADER_BYTES];
    Wire *uplink, *loopback; /* Only a routed network has the second. */
    ws_driver *drivers;
    Gateway *gateway; /* NULL unless its server is up. */
    Timer flush_timer;
    Guest *guests;
    size_t guest_count, guest_capacity;
} Host;

/* It begins each frame of a routed network. Zeros after the datagram bring the frame to the length
 * that Ethernet, IP and UDP would give it. */
typedef struct {
    uint16_t from_host, from_port, to_host, to_port;
    uint32_t epoch;
    uint16_t length; /* Of the datagram. */
    bool is_data, is_damaged;
} Envelope;

static inline Envelope envelope_of(const uint8_t *frame) {
    Envelope envelope;
    return *(Envelope *)memcpy(&envelope, frame, sizeof envelope);
}

#define SERVER_UDP_PORT 9560
#define DATAGRAM_HEADER_BYTES 24

/* A rank's engine, or else the server of a host. */
typedef struct {
    ws_driver *driver;
    Host *server;
} Node;

/* A datagram of data that was too long for a wire. */
typedef struct {
    ws_time at;
    Envelope envelope;
} Oversize;

/* clang-format off */
#define EACH_INTRUSION(F)                                                                          \
    F(stray) F(unsigned_packet) F(guessed_key) F(guessed_tag) F(altered) F(resized) F(relabelled)  \
    F(repeated) F(replayed) F(redirected) F(reflected)
#define EACH_ROUTED_COUNT(F)                                                                       \
    F(datagrams) F(digest) F(too_long) F(refused_by_ranks) F(to_strangers)                         \
    F(intrusions_on_ranks) F(intrusions_on_servers) F(intrusions_accepted) F(intrusions_answered)  \
    EACH_INTRUSION(F)
/* clang-format on */

typedef struct {
#define DECLARE(name) uint64_t name;
    EACH_ROUTED_COUNT(DECLARE)
#undef DECLARE
} RoutedCounts;

typedef struct Intruder Intruder;

/* One that waits: in shared memory, or for a paused engine. */
typedef struct Datagram {
    struct Datagram *next;
    bool is_shared;
    unsigned rank; /* The receiver of a shared one. */
    size_t length;
    uint8_t bytes[];
} Datagram;

typedef struct {
    Datagram *first, *last;
    unsigned count;
} Datagrams;

/* A worker's engine and its socket. */
struct ws_driver {
    Timer timer, sharing_timer;
    Network *network;
    ws_engine *engine; /* NULL once freed. */
    ws_transport transport;
    Host *host;
    uint16_t udp_port;
    unsigned number;
    uint32_t epoch;
    unsigned rank, local_ranks[WS_MAX_LOCAL_RANKS];
    uint64_t completions;
    bool has_news;
    ws_time paused_until;
    Datagrams backlog; /* What came while it was paused. */
    Datagrams shared;  /* What it gave to its domain, and nobody has read yet. */
    ws_driver *next_on_host, *next_made, *next_with_news;
};

typedef enum { SENT, LOST, QUEUE_FULL, CORRUPTED, LATE, ARRIVED, TOO_LONG } Fate;

#define TRACED_BYTES (EDGE_HEADER_BYTES + WS_HEADER_BYTES)

typedef struct {
    ws_time at;
    uint32_t wire, length;
    uint8_t fate, bytes[TRACED_BYTES];
} TraceRecord;

#define FLIPPED_SUMS 4096

struct Network {
    ws_time now;
    bool stops_clocks; /* Engines see no time pass, so none of their timers expires. */
    bool out_of_memory;
    uint64_t random;
    double sharing_loss;   /* How often a ring in shared memory is full. */
    uint64_t misdelivered; /* Frames that reached a host with another's address. */

    Switch *switches;
    Host *hosts;
    Wire *wires;
    unsigned switch_count, host_count, wire_count, driver_count;
    ws_driver *made_drivers, *drivers_with_news;

    uint16_t *next_ports; /* By router and then by host. NULL on a cabled fabric. */
    RoutedCounts routed;
    Intruder *intruder;
    Oversize *oversize;
    size_t oversize_count, oversize_capacity;

    Event *events; /* A binary heap. */
    size_t event_count, event_capacity;
    uint64_t next_order;

    bool traces;
    TraceRecord *trace;
    size_t trace_count, trace_capacity;

    bool flipped[FLIPPED_SUMS]; /* By a hash of the sum's identity. */
    uint8_t frame[DATAPATH_MAX_FRAME];
};

/* events.c */
void timer_fire_by(Network *network, Timer *timer, ws_time at);
/* Runs up to `until`, or with `for_news` only until an engine has completed something. */
void network_run(Network *network, ws_time until, bool for_news);
/* Makes room for one more item, and returns the array, or NULL if memory is short. */
void *network_grow(Network *network, void *items, size_t count, size_t *capacity, size_t size);

/* wires.c */
bool wire_init(Wire *wire, const LinkConfig *config);
void wire_empty(Network *network, Wire *wire);
void wire_send_frame(Network *network, Wire *wire, uint8_t *frame, size_t length);

/* damage.c */
void network_corrupt(Network *network, uint8_t *frame, size_t length);

/* routers.c */
void router_forward(Network *network, unsigned router, Frame *frame);
void host_send_burst(Host *host, uint16_t port, const ws_udp_address *to, const uint8_t *bytes,
                     size_t length, size_t each);
void host_receive_datagram(Network *network, Host *host, const Frame *frame);
/* Notes a frame that its wire's MTU has stopped. */
void network_note_too_long(Network *network, const uint8_t *frame);
/* Where in a datagram the first record begins, or 0 if none does. */
size_t datagram_first_record(const uint8_t *datagram, size_t length);

/* servers.c. A `bool` is false if memory is short, or for server_take if the datagram is refused.
 */
bool server_start(Host *host);
void server_stop(Host *host);
bool server_open_job(Host *host, const GatewayJob *job);
void server_close_job(Host *host, uint16_t id, uint32_t epoch);
bool server_take(Host *host, const uint8_t *datagram, size_t length);
void server_flush(Host *host);

/* intruder.c */
bool intruder_start(Network *network, double eagerness, uint64_t seed);
/* Gives a node a real datagram, and lets any intruder strike just before and after that. */
void node_receive(Network *network, Node node, const uint8_t *datagram, size_t length,
                  const Envelope *envelope);

/* hosts.c, which also implements the engine's io/driver.h. Its `socket` is the driver that was
 * opened last. */
ws_driver *host_open(Network *network, Host *host, uint16_t udp_port);
void host_receive(Network *network, Host *host, const Frame *frame);
/* The engine of a job that listens at a port, or NULL. */
ws_driver *host_driver(const Host *host, uint16_t udp_port, uint32_t epoch);
bool driver_is_listening(const ws_driver *driver);
/* Passes a datagram on to the engine, now or once that has been continued. */
void driver_deliver(ws_driver *driver, const uint8_t *datagram, size_t length,
                    const Envelope *envelope);
/* Gives it to the engine at once, and returns false if the tunnels refuse it. */
bool driver_take(ws_driver *driver, const uint8_t *datagram, size_t length);
void driver_pause(ws_driver *driver, ws_time until);
void driver_destroy(ws_driver *driver);

/* binding.c: each engine keeps its network alive. */
void network_retain(Network *network);
void network_release(Network *network);
