/* A server's gateway and the tunnels of its ranks, with the network and the switch's port in the
 * fuzzer's hands. It can sign what it invents, as a member could, and so reaches the records. */
#include "gateway.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "edge.h"
#include "input.h"

#define JOBS 2
#define RANKS 3
#define SERVER (WS_FIRST_SERVER + 1)
#define KEPT 32
#define HEADER_BYTES 24
#define AT_TAG 16
#define LONGEST (WS_MOST_MTU + 64)
#define LONGEST_FRAME (EDGE_HEADER_BYTES + WS_HEADER_BYTES + WS_BLOCK_BYTES)
#define AT_UDP_PORT 36

typedef struct {
    unsigned job, node; /* Its receiver. */
    size_t length;
    uint8_t bytes[LONGEST];
} Datagram;

static const uint8_t keys[][WS_TUNNEL_KEY_BYTES] = {"first", "second", "later"};
static Gateway *gateway;
static ws_tunnels *ranks[JOBS][RANKS];
static const uint8_t *served_key[JOBS]; /* NULL while the gateway does not have the job. */
static Datagram sent[KEPT];
static unsigned sent_count, delivered_count, handled_count;
static uint8_t latest_frame[LONGEST_FRAME + 64];
static size_t latest_length;
static bool echoes; /* Whether the switch sends each frame straight back. */
static ws_time now;

static ws_udp_address address_of(unsigned job, unsigned node) {
    return (ws_udp_address){{[10] = 255, job ? 0 : 255, [15] = job}, {node >> 8, node}};
}

static void keep(void *is_from_server, const ws_udp_address *to, const uint8_t *bytes,
                 size_t length, size_t each) {
    unsigned job = to->ip[15], node = to->port[0] << 8 | to->port[1];
    assert(job < JOBS && bytes[3] == job && each <= WS_MOST_MTU);
    assert(!is_from_server || (served_key[job] && node < RANKS));
    for (size_t start = 0; start < length; start += each) {
        Datagram *kept = &sent[sent_count++ % KEPT];
        kept->job = job;
        kept->node = node;
        memcpy(kept->bytes, bytes + start, kept->length = ws_smaller(each, length - start));
    }
}

static void take_packet(void *context, uint8_t *packet, size_t length) {
    (void)context;
    assert(length >= WS_HEADER_BYTES && length <= WS_HEADER_BYTES + WS_BLOCK_BYTES &&
           length % 4 == 0);
    memset(packet - WS_HEADER_BYTES, 0, WS_HEADER_BYTES + length);
    handled_count++;
}

static void take_frame(void *datagram, const uint8_t *frame, size_t length) {
    Outgoing packet = {frame, length, 0};
    assert(length <= LONGEST_FRAME && edge_unwrap(&packet) && packet.length >= WS_HEADER_BYTES);
    assert(!memcmp(packet.bytes + 2, (uint8_t *)datagram + 2, 6)); /* Of its tunnel's job. */
    memcpy(latest_frame, frame, latest_length = length);
    latest_frame[AT_UDP_PORT] = 0;
    latest_frame[AT_UDP_PORT + 1] = 1 + handled_count++ % RANKS;
    if (echoes) gateway_send(gateway, latest_frame, length, now);
}

static uint64_t refusals(void) {
    return gateway_counts(gateway).stray + gateway_counts(gateway).unverified;
}

/* The receiver gets a copy that ends where the datagram does. Returns whether it took that. */
static bool deliver(const Datagram *datagram) {
    uint8_t *copy = memcpy(malloc(datagram->length), datagram->bytes, datagram->length);
    uint64_t refused = refusals(), activity = sent_count + handled_count;
    bool is_taken;
    if (datagram->node == SERVER) {
        gateway_receive(gateway, copy, datagram->length, now, take_frame, copy);
        is_taken = refusals() == refused;
    } else {
        is_taken = ws_tunnels_receive(ranks[datagram->job][datagram->node], copy, datagram->length,
                                      now, take_packet, NULL);
    }
    assert(is_taken || sent_count + handled_count == activity);
    free(copy);
    return is_taken;
}

static void sign(Datagram *datagram) {
    uint8_t message[HEADER_BYTES];
    memcpy(message, datagram->bytes, AT_TAG);
    ws_store_u64(message + AT_TAG, (uint64_t)datagram->node << 32 | datagram->length);
    ws_store_u64(datagram->bytes + AT_TAG, ws_siphash(keys[datagram->job], message, 3));
}

static void deliver_altered(bool signs) {
    static Datagram copy;
    unsigned place = (delivered_count + (int8_t)take_byte()) % KEPT, choices = take_byte();
    if (place >= sent_count) return;
    const Datagram *real = &sent[place];
    memset(&copy, 0, sizeof copy);
    memcpy(&copy, real, offsetof(Datagram, bytes) + real->length);
    if (choices & 1) copy.length = take_word() % LONGEST;
    patch(copy.bytes, copy.length, 64);
    /* A fuzzer sees comparisons, so it could learn the right tag. */
    memcpy(copy.bytes + AT_TAG, real->bytes + AT_TAG, 8);
    bool is_forged = copy.length != real->length || memcmp(copy.bytes, real->bytes, AT_TAG);
    if (signs) sign(&copy);
    bool is_taken = deliver(&copy);
    assert(signs || !is_forged || !is_taken);
    assert(!is_taken || !deliver(&copy));
    delivered_count += choices & 2 && delivered_count < sent_count;
}

static void send_from_rank(ws_tunnels *tunnels) {
    static const uint8_t payload[WS_BLOCK_BYTES];
    uint8_t header[WS_HEADER_BYTES] = {0x21};
    unsigned choices = take_byte();
    size_t length = choices & 1 ? take_word() % (WS_BLOCK_BYTES / 4) * 4 : WS_BLOCK_BYTES;
    patch(header, sizeof header, sizeof header);
    for (unsigned copies = 1 + (choices >> 2); copies; copies--)
        ws_tunnels_send(tunnels, SERVER, header, payload, length, now);
    if (choices & 2)
        ws_tunnels_flush_whole(tunnels, now);
    else
        ws_tunnels_flush(tunnels);
}

static void send_from_switch(void) {
    size_t length = take_byte() % 4 ? latest_length : take_word() % sizeof latest_frame;
    patch(latest_frame, length, EDGE_HEADER_BYTES + 8);
    uint8_t *copy = memcpy(malloc(length), latest_frame, length);
    gateway_send(gateway, copy, length, now);
    free(copy);
}

static void serve(unsigned job, const uint8_t *key, unsigned size) {
    ws_udp_address addresses[RANKS];
    for (unsigned rank = 0; rank < RANKS; rank++) addresses[rank] = address_of(job, rank);
    served_key[job] = key;
    assert(gateway_open(gateway,
                        &(GatewayJob){job, 7, SERVER - WS_FIRST_SERVER, key, addresses, size}));
}

static void step(void) {
    unsigned choice = take_byte(), job = choice / 16 % JOBS;
    ws_tunnels *tunnels = ranks[job][choice / 32 % RANKS];
    static Datagram next;
    switch (choice % 16) {
    case 0:
    case 1: send_from_rank(tunnels); break;
    case 2: ws_tunnels_ping(tunnels, SERVER, take_word() % (WS_MOST_MTU + 99), now); break;
    case 3: now += WS_MILLISECOND << choice / 16; break;
    case 4: delivered_count += delivered_count < sent_count; break;
    case 5:
        for (unsigned count = 1 + choice / 16; count && delivered_count < sent_count; count--) {
            next = sent[delivered_count++ % KEPT];
            deliver(&next);
        }
        break;
    case 6: send_from_switch(); break;
    case 7: gateway_flush(gateway, now); break;
    case 8: serve(job, keys[choice & 32 ? JOBS : job], choice & 64 ? RANKS - 1 : RANKS); break;
    case 9:
        gateway_close(gateway, job, 7);
        served_key[job] = NULL;
        break;
    case 10: echoes = !echoes; break;
    case 11: deliver_altered(false); break;
    default: deliver_altered(true);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    input = data, input_end = data + length;
    now = sent_count = delivered_count = handled_count = latest_length = 0;
    echoes = true;
    memset(latest_frame, 0, sizeof latest_frame);
    gateway = gateway_create(keep, &gateway);
    for (unsigned job = 0; job < JOBS; job++) {
        serve(job, keys[job], RANKS);
        for (unsigned rank = 0; rank < RANKS; rank++) {
            ws_udp_address server = address_of(job, SERVER);
            ranks[job][rank] = ws_tunnels_new(job, 7, RANKS, rank, keep, NULL);
            ws_tunnels_open(ranks[job][rank], SERVER, &server, keys[job]);
        }
    }
    for (unsigned steps = 0; input < input_end && steps < 256; steps++) step();
    gateway_destroy(gateway);
    for (unsigned i = 0; i < JOBS * RANKS; i++) ws_tunnels_free(ranks[i / RANKS][i % RANKS]);
    return 0;
}
