/* An intruder who sees every datagram and has no key. Whatever it sends must be refused.
 *
 * It has dice of its own, and reaches a socket without using a wire or waking an engine. So unless
 * something takes notice of it, a run with it is the same as one without, packet for packet. */
#include <stdlib.h>

#include "network.h"

#define REMEMBERED 32
#define LONGEST (WS_MOST_MTU + 64)
#define AT_SENDER 8
#define AT_TAG 16

typedef struct {
    size_t length;
    uint8_t bytes[LONGEST];
} Shot;

/* A datagram that its receiver has taken. One that it never got would rightly be welcome. */
typedef struct {
    Node sender, receiver;
    Shot shot;
} Overheard;

struct Intruder {
    double eagerness;
    uint64_t random;
    uint64_t heard;
    Overheard memory[REMEMBERED];
};

bool intruder_start(Network *network, double eagerness, uint64_t seed) {
    if (!network->intruder && !(network->intruder = malloc(sizeof(Intruder)))) return false;
    network->intruder->eagerness = eagerness;
    network->intruder->random = seed;
    network->intruder->heard = 0;
    return true;
}

static uint64_t below(Network *network, uint64_t limit) {
    return chance_bits(&network->intruder->random) % limit;
}

static void fill_at_random(Network *network, uint8_t *bytes, size_t length) {
    while (length--) *bytes++ = below(network, 256);
}

static bool take(Node node, const uint8_t *datagram, size_t length) {
    return node.driver ? driver_take(node.driver, datagram, length)
                       : server_take(node.server, datagram, length);
}

/* The victim gets a copy that ends where the datagram does. */
static void fire(Network *network, Node victim, const Shot *shot, uint64_t *kind) {
    if (victim.server ? !victim.server->gateway : !driver_is_listening(victim.driver)) return;
    RoutedCounts *counts = &network->routed;
    uint64_t sent = counts->datagrams;
    uint8_t *copy = malloc(shot->length);
    if (!copy) return;
    counts->intrusions_accepted +=
        take(victim, memcpy(copy, shot->bytes, shot->length), shot->length);
    counts->intrusions_answered += counts->datagrams != sent;
    ++*(victim.server ? &counts->intrusions_on_servers : &counts->intrusions_on_ranks);
    ++*kind;
    free(copy);
}

static Node any_node(Network *network) {
    Host *host = &network->hosts[below(network, network->host_count)];
    if (host->gateway && below(network, 2)) return (Node){.server = host};
    ws_driver *driver = network->made_drivers;
    for (unsigned steps = below(network, network->driver_count); steps; steps--)
        driver = driver->next_made;
    return (Node){.driver = driver};
}

static void keep_shot(void *context, const ws_udp_address *to __attribute__((unused)),
                      const uint8_t *bytes, size_t length, size_t each __attribute__((unused))) {
    Shot *shot = context;
    memcpy(shot->bytes, bytes, shot->length = length);
}

/* A well-made ping under a key of zeros, which is what a tunnel holds before it is opened. */
static void ping_with_guessed_key(Network *network, Node victim, Shot *shot) {
    uint64_t name = ws_load_u64(shot->bytes);
    unsigned own = below(network, 8) + WS_FIRST_SERVER * below(network, 2);
    unsigned node = victim.driver ? victim.driver->rank : WS_FIRST_SERVER + below(network, 4);
    ws_tunnels *tunnels = ws_tunnels_new(name >> 32, name, 32, own, keep_shot, shot);
    shot->length = 0;
    if (tunnels && ws_tunnels_open(tunnels, node, &(ws_udp_address){0}, (uint8_t[16]){0}))
        ws_tunnels_ping(tunnels, node, 0, network->now);
    ws_tunnels_free(tunnels);
}

/* What a rank on a cabled fabric would send. */
static void write_unsigned_packet(Network *network, Shot *shot) {
    uint64_t name = ws_load_u64(shot->bytes);
    ws_packet packet = {.header = {.kind = WS_PROBE,
                                   .flags = WS_TO_ALL,
                                   .job = name >> 32,
                                   .epoch = name,
                                   .from.domain = below(network, 2)}};
    packet.header.check = ws_payload_check(&packet);
    ws_write_header(shot->bytes, &packet.header);
    shot->length = WS_HEADER_BYTES;
}

/* Starts from a datagram that is about to arrive, so its counter is still good. */
static void forge(Network *network, Node victim, Shot *shot) {
    RoutedCounts *counts = &network->routed;
    uint64_t *kind;
    switch (below(network, 6)) {
    case 0:
        kind = &counts->stray;
        shot->length = below(network, below(network, 2) ? 48 : 1500);
        size_t kept = below(network, 2) ? ws_smaller(AT_SENDER, shot->length) : 0;
        fill_at_random(network, shot->bytes + kept, shot->length - kept);
        break;
    case 1:
        kind = &counts->unsigned_packet;
        write_unsigned_packet(network, shot);
        break;
    case 2:
        kind = &counts->guessed_key;
        ping_with_guessed_key(network, victim, shot);
        break;
    case 3: /* A counter far ahead would lock the real sender out, if it were believed. */
        kind = &counts->guessed_tag;
        size_t first = AT_TAG - below(network, 7);
        fill_at_random(network, shot->bytes + first, DATAGRAM_HEADER_BYTES - first);
        break;
    case 4:
        kind = &counts->altered;
        shot->bytes[below(network, DATAGRAM_HEADER_BYTES)] ^= 1 << below(network, 8);
        break;
    default:
        kind = &counts->resized;
        size_t length = below(network, shot->length + 32);
        length += length >= shot->length;
        if (length > shot->length) memset(shot->bytes + shot->length, 0, length - shot->length);
        shot->length = length;
    }
    fire(network, victim, shot, kind);
}

static void replay(Network *network, const Overheard *latest) {
    Intruder *intruder = network->intruder;
    RoutedCounts *counts = &network->routed;
    const Overheard *old =
        &intruder->memory[below(network, ws_smaller(intruder->heard, REMEMBERED))];
    const Overheard *either = below(network, 2) ? old : latest;
    Shot shot;
    switch (below(network, 5)) {
    case 0: fire(network, latest->receiver, &latest->shot, &counts->repeated); break;
    case 1: fire(network, old->receiver, &old->shot, &counts->replayed); break;
    case 2: fire(network, any_node(network), &either->shot, &counts->redirected); break;
    case 3: fire(network, either->sender, &either->shot, &counts->reflected); break;
    default: /* Some job's datagram, under the name of the one that has just been heard. */
        memcpy(shot.bytes, old->shot.bytes, shot.length = old->shot.length);
        memcpy(shot.bytes + 2, latest->shot.bytes + 2, AT_SENDER - 2);
        fire(network, latest->receiver, &shot, &counts->relabelled);
    }
}

/* Lower places are overwritten more often, so the memory holds datagrams of every age. */
static const Overheard *remember(Network *network, Node node, const uint8_t *datagram,
                                 const Envelope *envelope) {
    Intruder *intruder = network->intruder;
    uint64_t heard = intruder->heard++;
    Overheard *place =
        &intruder
             ->memory[heard < REMEMBERED ? heard : (unsigned)__builtin_ctzll(heard) % REMEMBERED];
    Host *from = &network->hosts[envelope->from_host];
    place->receiver = node;
    place->sender = envelope->from_port == SERVER_UDP_PORT
                        ? (Node){.server = from}
                        : (Node){.driver = host_driver(from, envelope->from_port, envelope->epoch)};
    memcpy(place->shot.bytes, datagram, place->shot.length = envelope->length);
    return place;
}

void node_receive(Network *network, Node node, const uint8_t *datagram, size_t length,
                  const Envelope *envelope) {
    Intruder *intruder = network->intruder;
    /* Altering a damaged datagram might mend it. */
    if (!intruder || envelope->is_damaged ||
        !chance_happens(&intruder->random, intruder->eagerness)) {
        take(node, datagram, length);
        return;
    }
    Shot shot;
    memcpy(shot.bytes, datagram, shot.length = length);
    forge(network, node, &shot);
    if (take(node, datagram, length)) replay(network, remember(network, node, datagram, envelope));
}
