/* Trials of the tunnels between two nodes or more. The arguments name one, and give its numbers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chance.h"
#include "wire/tunnels.h"

#define JOB 5
#define EPOCH 0x01020304
#define RANKS 40
#define PACKETS 1500
#define MOST_DATAGRAMS 8000
#define HEADER_BYTES 24
#define REPLAY_WINDOW 64
#define PACKET_BYTES (WS_HEADER_BYTES + WS_BLOCK_BYTES)

typedef struct {
    unsigned to;
    size_t length;
    uint8_t *bytes; /* On the heap, so that a read past its end is caught. */
} Datagram;

static const uint8_t KEY[] = "sixteen letters.", OTHER_KEY[] = "sixteen letters!";
static ws_tunnels *nodes[RANKS];
static Datagram sent[MOST_DATAGRAMS];
static unsigned sent_count, carried_count, path_mtu = WS_MOST_MTU, ip_bytes = 28;
static struct {
    uint8_t bytes[PACKET_BYTES];
    size_t length;
    unsigned to, arrivals;
} packets[PACKETS];
static unsigned packet_count, arrived_count, latest_arrival;
static bool is_in_order = true;
static uint64_t dice;
static ws_time now = WS_SECOND;

static unsigned below(unsigned limit) { return chance_bits(&dice) % limit; }

static void keep(void *context, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                 size_t each) {
    (void)context;
    assert(length <= 65507 && length <= 64 * each); /* The kernel's limits for one call. */
    for (size_t start = 0; start < length; start += each) {
        size_t taken = ws_smaller(each, length - start);
        assert(sent_count < MOST_DATAGRAMS);
        sent[sent_count++] =
            (Datagram){to->port[1], taken, memcpy(malloc(taken), bytes + start, taken)};
    }
}

static void open_tunnel(unsigned from, unsigned to, const uint8_t *key) {
    ws_udp_address address = {{[10] = 255, 255, 10, 0, 0, 1}, {0, to}};
    address.ip[0] = ip_bytes == 48 ? 0xfd : 0;
    assert(ws_tunnels_open(nodes[from], to, &address, key));
}

static void make_nodes(unsigned count) {
    for (unsigned node = 0; node < count; node++) {
        nodes[node] = ws_tunnels_new(JOB, EPOCH, count, node, keep, NULL);
        for (unsigned other = 0; other < count; other++)
            if (other != node) open_tunnel(node, other, KEY);
    }
}

/* A packet of random bytes from node 0, whose set of ranks begins with any number of zeros. */
static void send_packet(unsigned to, size_t payload_bytes, uint8_t flags) {
    unsigned number = packet_count++ % PACKETS;
    uint8_t *bytes = packets[number].bytes;
    packets[number].length = WS_HEADER_BYTES + payload_bytes;
    packets[number].to = to;
    packets[number].arrivals = 0;
    for (size_t i = 0; i < PACKET_BYTES; i += 8) ws_store_u64(bytes + i, chance_bits(&dice));
    ws_store_u64(bytes,
                 (uint64_t)bytes[0] << 56 | (uint64_t)flags << 48 | (uint64_t)JOB << 32 | EPOCH);
    ws_store_u64(bytes + 8, number);
    memset(bytes + 24, 0, below(33));
    assert(ws_tunnels_send(nodes[0], to, bytes, bytes + WS_HEADER_BYTES, payload_bytes, now));
}

static void check_packet(void *receiver, uint8_t *packet, size_t length) {
    uint64_t number = ws_load_u64(packet + 8);
    assert(number < PACKETS && packets[number].to == *(unsigned *)receiver);
    assert(length == packets[number].length && !memcmp(packet, packets[number].bytes, length));
    assert(!packets[number].arrivals++ && (uintptr_t)packet % 8 == 0);
    memset(packet - WS_HEADER_BYTES, 0, WS_HEADER_BYTES);
    is_in_order &= !arrived_count++ || number == latest_arrival + 1;
    latest_arrival = number;
}

static bool give(unsigned node, const uint8_t *bytes, size_t length) {
    unsigned sent_before = sent_count, arrived_before = arrived_count;
    bool is_taken = ws_tunnels_receive(nodes[node], bytes, length, now, check_packet, &node);
    if (!is_taken) ws_tunnels_flush(nodes[node]);
    assert(is_taken || (sent_count == sent_before && arrived_count == arrived_before));
    return is_taken;
}

static bool deliver(Datagram datagram) {
    return give(datagram.to, datagram.bytes, datagram.length);
}

/* Carries all that fits the path, answers included. */
static void carry(void) {
    for (; carried_count < sent_count; carried_count++)
        if (sent[carried_count].length + ip_bytes <= path_mtu) assert(deliver(sent[carried_count]));
}

static void forget_datagrams(void) {
    while (sent_count) free(sent[--sent_count].bytes);
    carried_count = 0;
}

static Datagram lone_datagram(void) {
    send_packet(1, 0, 0);
    ws_tunnels_flush(nodes[0]);
    return sent[sent_count - 1];
}

/* Streams for so long, and returns the MTU in use. */
static unsigned stream(ws_time duration, uint8_t flags) {
    for (ws_time end = now + duration; now < end; now += 20 * WS_MILLISECOND) {
        send_packet(1, WS_BLOCK_BYTES, flags);
        ws_tunnels_flush(nodes[0]);
        carry();
        forget_datagrams();
    }
    return ws_tunnels_path(nodes[0], 1).mtu;
}

static void send_many(unsigned receivers) {
    packet_count = arrived_count = 0;
    is_in_order = true;
    while (packet_count < PACKETS) {
        size_t lanes = below(3) ? WS_BLOCK_BYTES / 4 : below(2) * below(WS_BLOCK_BYTES / 4);
        send_packet(1 + below(receivers), 4 * lanes, 0);
        /* Every other stretch has no flush, and so overflows a burst. */
        if (packet_count / 100 % 2) continue;
        if (!below(8)) ws_tunnels_flush(nodes[0]);
        if (!below(4)) ws_tunnels_flush_whole(nodes[0], now += below(WS_MILLISECOND));
        if (!below(50)) ws_tunnels_ping(nodes[0], 1, 0, now);
    }
    ws_tunnels_flush(nodes[0]);
}

/* Moves each datagram by fewer places than the replay window has. */
static void shuffle(unsigned first) {
    for (unsigned i = first; i < sent_count; i++) {
        unsigned other = i - below((i - first) % REPLAY_WINDOW + 1);
        Datagram moved = sent[i];
        sent[i] = sent[other];
        sent[other] = moved;
    }
}

/* Only loss costs packets, and only those that have bytes in the lost datagram. */
static void round_trips(unsigned percent_lost, bool reorders) {
    make_nodes(2);
    ws_tunnels_ping(nodes[0], 1, path_mtu, now);
    carry();
    assert(ws_tunnels_path(nodes[0], 1).mtu == path_mtu);
    send_many(1);
    if (reorders) shuffle(carried_count);
    size_t excused = 0, missing = 0;
    for (unsigned i = carried_count, end = sent_count; i < end; i++) {
        if (sent[i].length + ip_bytes > path_mtu)
            assert(sent[i].bytes[0] >> 6 == 2); /* Only a ping may try a larger size. */
        else if (below(100) < percent_lost)
            excused += sent[i].length + 2 * PACKET_BYTES;
        else
            assert(deliver(sent[i]) && (below(8) || !deliver(sent[i])));
    }
    for (unsigned i = 0; i < PACKETS; i++)
        if (!packets[i].arrivals) missing += packets[i].length - WS_HEADER_BYTES + 28;
    assert(missing <= excused);
    printf("%u %d\n", PACKETS - arrived_count, is_in_order);
}

/* More tunnels have something queued than there are bursts. */
static void many_receivers(void) {
    make_nodes(RANKS);
    send_many(RANKS - 1);
    carry();
    printf("%u\n", PACKETS - arrived_count);
}

static void replays(void) {
    static bool was_taken[PACKETS];
    unsigned newest = 0, taken = 0, too_old = 0;
    make_nodes(2);
    while (sent_count < PACKETS) lone_datagram();
    while (newest < PACKETS - 2 * REPLAY_WINDOW) {
        unsigned ahead = below(50) ? below(3) : REPLAY_WINDOW - 2 + below(5);
        unsigned i =
            below(4) ? newest - ws_smaller(newest, below(REPLAY_WINDOW + 8)) : newest + ahead;
        bool is_fresh = !was_taken[i] && i + REPLAY_WINDOW > newest;
        assert(deliver(sent[i]) == is_fresh && packets[i].arrivals == (was_taken[i] || is_fresh));
        too_old += !was_taken[i] && !is_fresh;
        taken += is_fresh;
        was_taken[i] |= is_fresh;
        if (i > newest) newest = i;
    }
    printf("%u %u\n", taken, too_old);
}

static void refuse_every_alteration(Datagram real) {
    uint8_t copy[WS_MOST_MTU] = {0};
    memcpy(copy, real.bytes, real.length);
    for (unsigned bit = 0; bit < 8 * HEADER_BYTES; bit++) {
        copy[bit / 8] ^= 1 << bit % 8;
        assert(!give(1, copy, real.length));
        copy[bit / 8] ^= 1 << bit % 8;
    }
    for (size_t length = 0; length < real.length + 64; length++) {
        uint8_t *cut = memcpy(malloc(length), copy, length);
        assert(length == real.length || !give(1, cut, length));
        free(cut);
    }
    assert(!give(0, copy, real.length) && !give(2, copy, real.length));
    assert(deliver(real) && !deliver(real));
}

static void forgeries(void) {
    make_nodes(3);
    refuse_every_alteration(lone_datagram());
    ws_tunnels_ping(nodes[0], 1, 200, now);
    refuse_every_alteration(sent[sent_count - 1]);
    ws_tunnels *real = nodes[0];
    for (int difference = 0; difference < 3; difference++) {
        nodes[0] =
            ws_tunnels_new(JOB + (difference == 0), EPOCH + (difference == 1), 3, 0, keep, NULL);
        open_tunnel(0, 1, difference == 2 ? OTHER_KEY : KEY);
        for (int i = 0; i < 2 * REPLAY_WINDOW; i++) assert(!deliver(lone_datagram()));
        ws_tunnels_free(nodes[0]);
    }
    nodes[0] = real;
    assert(deliver(lone_datagram()));
}

static void reopening(void) {
    make_nodes(2);
    Datagram first = lone_datagram(), unseen = lone_datagram();
    assert(deliver(first));
    open_tunnel(1, 0, KEY);
    assert(!deliver(first));
    ws_tunnels_close(nodes[0], 1);
    assert(!ws_tunnels_send(nodes[0], 1, packets[0].bytes, NULL, 0, now));
    open_tunnel(0, 1, KEY);
    assert(deliver(lone_datagram()));
    ws_tunnels_close(nodes[1], 0);
    assert(!deliver(unseen));
    open_tunnel(1, 0, OTHER_KEY);
    assert(!deliver(unseen));
    open_tunnel(0, 1, OTHER_KEY);
    assert(deliver(lone_datagram()));
}

static void holding(void) {
    make_nodes(2);
    send_packet(1, WS_BLOCK_BYTES, 0);
    ws_time due = ws_tunnels_flush_whole(nodes[0], now);
    path_mtu = WS_LEAST_MTU;
    carry();
    assert(!arrived_count && ws_tunnels_expects_more(nodes[1]));
    assert(ws_tunnels_flush_whole(nodes[0], due - 1) == due && carried_count == sent_count);
    assert(ws_tunnels_flush_whole(nodes[0], due) == WS_NEVER);
    carry();
    assert(arrived_count == 1 && !ws_tunnels_expects_more(nodes[1]));
    printf("%lld\n", (long long)(due - now));
}

/* Prints the MTU in use after a second, and then after `seconds` on a path of `later_mtu`. */
static void discovery(unsigned later_mtu, unsigned seconds, bool resends) {
    make_nodes(2);
    printf("%u ", stream(WS_SECOND, 0));
    path_mtu = later_mtu;
    printf("%u\n", stream(seconds * WS_SECOND, resends ? WS_REPAIR : 0));
}

/* The input is a key, and then a message. */
static void hash_input(void) {
    uint8_t input[WS_SIPHASH_KEY_BYTES + 256];
    size_t words = (fread(input, 1, sizeof input, stdin) - WS_SIPHASH_KEY_BYTES) / 8;
    printf("%llu\n", (unsigned long long)ws_siphash(input, input + WS_SIPHASH_KEY_BYTES, words));
}

int main(int count, char **arguments) {
    unsigned numbers[6] = {0}; /* The seed, the path's MTU, its version of IP, and the trial's. */
    for (int i = 2; i < count; i++) numbers[i - 2] = atoi(arguments[i]);
    dice = numbers[0];
    if (numbers[1]) path_mtu = numbers[1];
    if (numbers[2] == 6) ip_bytes = 48;
    const char *name = arguments[1];
    if (!strcmp(name, "siphash"))
        hash_input();
    else if (!strcmp(name, "round_trips"))
        round_trips(numbers[3], numbers[4]);
    else if (!strcmp(name, "many_receivers"))
        many_receivers();
    else if (!strcmp(name, "replays"))
        replays();
    else if (!strcmp(name, "forgeries"))
        forgeries();
    else if (!strcmp(name, "reopening"))
        reopening();
    else if (!strcmp(name, "holding"))
        holding();
    else if (!strcmp(name, "discovery"))
        discovery(numbers[3], numbers[4], numbers[5]);
    else
        return 2;
    forget_datagrams();
    for (unsigned node = 0; node < RANKS; node++) ws_tunnels_free(nodes[node]);
    return 0;
}
