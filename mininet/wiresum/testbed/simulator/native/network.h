/* Switches, hosts and the wires between them, in virtual time. Nothing here knows Python. */
#pragma once

#include "chance.h"
#include "edge.h"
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
    Timer departure, arrival;
} Wire;

typedef struct {
    Datapath *datapath; /* NULL while the switch is down. */
    ws_time booted_at;
    Wire *wires[DATAPATH_DROP_PORT]; /* By the port that they leave. */
} Switch;

typedef struct {
    uint8_t edge_header[EDGE_HEADER_BYTES];
    Wire *uplink;
    ws_driver *drivers;
} Host;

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

typedef enum { SENT, LOST, QUEUE_FULL, CORRUPTED, LATE, ARRIVED } Fate;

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

/* hosts.c, which also implements the engine's io/driver.h. Its `socket` is the driver that was
 * opened last. */
ws_driver *host_open(Network *network, Host *host, uint16_t udp_port);
void host_receive(Network *network, Host *host, const Frame *frame);
void driver_pause(ws_driver *driver, ws_time until);
void driver_destroy(ws_driver *driver);

/* binding.c: each engine keeps its network alive. */
void network_retain(Network *network);
void network_release(Network *network);
