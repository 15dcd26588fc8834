/* A few engines work together over a network that the fuzzer controls. It delays, repeats,
 * misdelivers, alters and invents datagrams, and can make their CRC and check right again.
 *
 * On a routed network the harness ends each tunnel itself. It so works on the packets inside, and
 * signs them again. gateway.c alters the datagrams. */
#include <stdlib.h>

#include "codec/lanes.h"
#include "engine/engine.h"
#include "input.h"

#define MOST_RANKS 5
#define MOST_WORK 24
#define KEPT_DATAGRAMS 128
#define ANYBODY (~0u)
#define LONGEST (WS_HEADER_BYTES + WS_MAX_PAYLOAD + 8)

static ws_engine *engines[MOST_RANKS];
static unsigned size, domain_count;
static uint8_t domains[MOST_RANKS];
static ws_time now;
static ws_collective collectives[MOST_WORK];
static ws_message messages[MOST_WORK];
static ws_engine *posted_to[MOST_WORK];
static void *buffers[2 * MOST_WORK];
static uint64_t ordinals[MOST_RANKS][MOST_RANKS];
static const ws_collective *latest[MOST_RANKS];
static unsigned collective_count, message_count, buffer_count;
static struct {
    size_t length;
    bool is_shared;
    unsigned domain, local_rank; /* Of a shared one's receiver. */
    unsigned rank;               /* The receiver at a tunnel's end, or ANYBODY. */
    uint8_t bytes[LONGEST];
} sent[KEPT_DATAGRAMS];
static unsigned sent_count, delivered_count;
static const uint8_t key[WS_TUNNEL_KEY_BYTES] = "a key";
static bool is_routed;
/* The harness's ends: one in each rank's name, and then one in the name of server 0. */
static ws_tunnels *ends[MOST_RANKS + 1];
static ws_udp_address addresses[MOST_RANKS + 1];

static void keep(void *context, unsigned peer, const uint8_t *header, const uint8_t *payload,
                 size_t length) {
    (void)context;
    unsigned place = sent_count++ % KEPT_DATAGRAMS;
    sent[place].length = WS_HEADER_BYTES + length;
    sent[place].is_shared = false;
    sent[place].rank = is_routed && peer < size ? peer : ANYBODY;
    memcpy(sent[place].bytes, header, WS_HEADER_BYTES);
    if (length) memcpy(sent[place].bytes + WS_HEADER_BYTES, payload, length);
}

static void keep_packet(void *end, uint8_t *packet, size_t length) {
    keep(NULL, *(unsigned *)end, packet, packet + WS_HEADER_BYTES, length - WS_HEADER_BYTES);
}

static void unpack(void *context, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                   size_t each) {
    (void)context;
    unsigned end = to->port[1];
    for (size_t start = 0; start < length; start += each)
        ws_tunnels_receive(ends[end], bytes + start, ws_smaller(each, length - start), now,
                           keep_packet, &end);
}

/* Pongs go nowhere, since they come while an engine is sending. */
static void give_to_engine(void *context, const ws_udp_address *to, const uint8_t *bytes,
                           size_t length, size_t each) {
    (void)context;
    for (size_t start = 0; bytes[0] >> 6 == 1 && start < length; start += each)
        ws_engine_receive(engines[to->port[1]], bytes + start, ws_smaller(each, length - start),
                          now);
}

static uint8_t *keep_shared(void *context, unsigned local_rank, size_t length) {
    unsigned place = sent_count++ % KEPT_DATAGRAMS;
    sent[place].length = length;
    sent[place].is_shared = true;
    sent[place].domain = *(uint8_t *)context;
    sent[place].local_rank = local_rank;
    return sent[place].bytes;
}

static unsigned rank_at(unsigned domain, unsigned local_rank) {
    for (unsigned rank = 0;; rank = (rank + 1) % size)
        if (domains[rank] == domain && !local_rank--) return rank;
}

static void *new_buffer(size_t bytes, unsigned fill) {
    return buffers[buffer_count++] = memset(malloc(bytes), fill, bytes);
}

/* The engine gets a copy that ends where the datagram does. */
static void receive(unsigned rank, const uint8_t *datagram, size_t length, bool is_shared) {
    uint8_t *copy = memcpy(malloc(length), datagram, length);
    if (is_routed && !is_shared && length >= WS_HEADER_BYTES && length % 4 == 0) {
        ws_tunnels *end = ends[(rank + 1) % size];
        ws_tunnels_send(end, rank, copy, copy + WS_HEADER_BYTES, length - WS_HEADER_BYTES, now);
        ws_tunnels_flush(end);
    } else {
        (is_shared ? ws_engine_receive_shared : ws_engine_receive)(engines[rank], copy, length,
                                                                   now);
    }
    free(copy);
    ws_engine_advance(engines[rank], now);
}

/* Takes the datagram the way that the one at `place` was sent. */
static void deliver(unsigned place, const uint8_t *datagram, size_t length) {
    if (place < sent_count && sent[place].is_shared) {
        receive(rank_at(sent[place].domain, sent[place].local_rank), datagram, length, true);
        return;
    }
    if (place < sent_count && sent[place].rank != ANYBODY) {
        receive(sent[place].rank, datagram, length, false);
        return;
    }
    uint8_t flags = datagram[1], local_rank = datagram[8] & 15, source = datagram[16],
            target = datagram[17];
    for (unsigned domain = 0; domain < domain_count; domain++)
        if (flags & WS_TO_ALL ? domain != source : domain == target % domain_count)
            receive(rank_at(domain, local_rank), datagram, length, false);
}

static void deliver_in_order(unsigned count) {
    for (; count && delivered_count < sent_count; count--) {
        uint8_t datagram[LONGEST];
        unsigned place = delivered_count++ % KEPT_DATAGRAMS;
        deliver(place, memcpy(datagram, sent[place].bytes, sent[place].length), sent[place].length);
    }
}

static void deliver_altered(bool mends) {
    uint8_t datagram[LONGEST] = {0};
    unsigned place = (delivered_count + (int8_t)take_byte()) % KEPT_DATAGRAMS;
    size_t length = place < sent_count ? sent[place].length : WS_HEADER_BYTES;
    if (place < sent_count) memcpy(datagram, sent[place].bytes, length);
    if (take_byte() % 4 == 1) length = take_word() % LONGEST;
    patch(datagram, length, 192);
    ws_packet packet = {0};
    if (mends) ws_parse(&packet, datagram, length);
    if (packet.payload) {
        packet.header.check = ws_payload_check(&packet);
        ws_write_header(datagram, &packet.header);
    }
    deliver(place, datagram, length);
}

/* Long enough for a survey. Each rank has a run of zeros, and may keep only a part. */
static void make_sparse(ws_collective *collective, unsigned rank, bool scatters) {
    static uint64_t part_ends[MOST_WORK][MOST_RANKS];
    uint64_t *ends = part_ends[collective_count];
    size_t width = ws_type_bytes(collective->type);
    memset(collective->output, 0, collective->count * take_byte() / 255 * width);
    if (!scatters) return;
    for (unsigned each = 0; each < size; each++) ends[each] = collective->count * (each + 1) / size;
    collective->part_ends = ends;
    collective->first_kept = rank ? ends[rank - 1] : 0;
    collective->kept = ends[rank] - collective->first_kept;
    collective->output = (uint8_t *)collective->output + collective->first_kept * width;
}

static void reduce(unsigned ranks) {
    unsigned choices = take_byte();
    ws_collective shape = {.type = take_byte() % WS_TYPE_COUNT,
                           .op = choices % 8 < WS_OPERATOR_COUNT ? choices % 8 : WS_SUM,
                           .must_cancel = choices & 64,
                           .route = choices & 16 ? WS_AROUND_RING : WS_THROUGH_SWITCHES,
                           .votes_raw = choices & 128,
                           .count = take_word() % 3000};
    bool is_sparse = shape.count >= 2000 && shape.count % 2;
    if (is_sparse) shape.count *= 8;
    shape.kept = shape.count;
    if (ws_fits_lane(shape.type) && shape.op <= WS_AVG && !(choices & 8))
        shape.lane_bits = choices & 32 && !ws_is_integer(shape.type) ? 8 << shape.count % 2 : 32;
    uint8_t signature[] = {shape.type, shape.op, shape.lane_bits, shape.count >> 8, shape.count};
    memcpy(shape.signature, signature, sizeof signature);
    for (unsigned rank = 0; rank < size && collective_count < MOST_WORK; rank++) {
        if (!(ranks >> rank & 1)) continue;
        shape.input = shape.output =
            new_buffer(shape.count * ws_type_bytes(shape.type), take_byte());
        collectives[collective_count] = shape;
        if (is_sparse) make_sparse(&collectives[collective_count], rank, shape.count & 16);
        latest[rank] = &collectives[collective_count];
        ws_engine_reduce(engines[rank], &collectives[collective_count++], now);
    }
}

static void post_message(unsigned rank, bool sends) {
    unsigned peer = take_byte() % size, length = take_byte(), choices = take_byte();
    bool matches = !sends && (peer == rank || choices & 4);
    if (message_count == MOST_WORK) return;
    length = length < 250 ? length * 37 : length * 600;
    posted_to[message_count] = engines[rank];
    ws_message *message = &messages[message_count++];
    *message = (ws_message){.is_receive = !sends,
                            .peer = peer == rank ? WS_ALL_PEERS : peer,
                            .key = {{0, choices % 4}},
                            .after = choices & 8 && !matches ? latest[rank] : NULL,
                            .ordinals = matches ? ordinals[rank] : NULL,
                            .data = new_buffer(length, 1),
                            .length = length};
    ws_engine_transfer(engines[rank], message, now);
}

/* The ranks' routes may differ, and a site's number may be any. */
static void set_routes(unsigned ranks) {
    unsigned choices = take_byte();
    uint8_t sites[MOST_RANKS];
    ws_server servers[2];
    for (unsigned i = 0; i < domain_count; i++) sites[i] = take_byte() >> (choices & 1 ? 0 : 7);
    for (unsigned i = 0; i < 2; i++) {
        servers[i] = (ws_server){i * take_byte(), (int)(take_byte() % 4) - 1, addresses[size], {0}};
        memcpy(servers[i].key, key, sizeof key);
    }
    for (unsigned rank = 0; rank < size; rank++)
        if (ranks >> rank & 1)
            ws_engine_set_routes(engines[rank], sites, domain_count, servers, choices / 2 % 3);
}

static void open_ends(void) {
    for (unsigned end = 0; end <= size; end++) addresses[end].port[1] = end;
    for (unsigned end = 0; end <= size; end++) {
        ends[end] =
            ws_tunnels_new(1, 1, size, end < size ? end : WS_FIRST_SERVER, give_to_engine, NULL);
        for (unsigned rank = 0; rank < size; rank++)
            ws_tunnels_open(ends[end], rank, &addresses[rank], key);
    }
}

static void step(void) {
    unsigned choice = take_byte(), rank = choice / 16 % size;
    switch (choice % 16) {
    case 0: reduce(~0u); break;
    case 1: reduce(choice / 16); break;
    case 2: post_message(rank, true); break;
    case 3: post_message(rank, false); break;
    case 4: now += WS_MILLISECOND << choice / 16; break;
    case 5: delivered_count += delivered_count < sent_count; break;
    case 6: deliver_in_order(1); break;
    case 7: deliver_in_order(take_byte()); break;
    case 8: deliver_altered(false); break;
    case 9: ws_engine_suspect(engines[rank], &(ws_ranks){{take_byte()}}, now); break;
    case 10: ws_engine_close(engines[rank], take_byte() % 2 == 0, now); break;
    case 11:
        choice = take_byte();
        if (choice / 2 < message_count)
            ws_engine_await(posted_to[choice / 2], &messages[choice / 2], choice % 2, now);
        break;
    case 12: set_routes(choice < 128 ? ~0u : take_byte()); break;
    default: deliver_altered(true);
    }
    for (rank = 0; rank < size; rank++) ws_engine_advance(engines[rank], now);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    input = data, input_end = data + length;
    now = collective_count = message_count = buffer_count = sent_count = delivered_count = 0;
    memset(ordinals, 0, sizeof ordinals);
    memset(latest, 0, sizeof latest);
    unsigned shape = take_byte();
    size = 2 + shape % 4;
    unsigned network = take_byte();
    domain_count = 1 + network % size;
    is_routed = network & 64 && domain_count > 1;
    if (is_routed) open_ends();
    for (unsigned rank = 0; rank < size; rank++) domains[rank] = rank % domain_count;
    ws_config config = {.size = size,
                        .job = 1,
                        .epoch = 1,
                        .window = 1 << shape / 4 % 4,
                        .blocks = shape < 224 || is_routed ? 1 : WS_MAX_BLOCKS,
                        .timeout = 4 * WS_SECOND,
                        .domains = domains,
                        .key = is_routed ? key : NULL,
                        .addresses = addresses};
    ws_transport transports[MOST_RANKS];
    for (; config.rank < size; config.rank++) {
        ws_transport *transport = &transports[config.rank];
        *transport = (ws_transport){.send = keep,
                                    .share = keep_shared,
                                    .context = &domains[config.rank],
                                    .send_burst = unpack};
        engines[config.rank] = ws_engine_new(&config, (ws_congestion_rule){0}, transport);
    }
    for (unsigned steps = 0; input < input_end && steps < 256; steps++) step();
    for (unsigned rank = 0; rank < size; rank++) ws_engine_free(engines[rank]);
    for (unsigned end = 0; is_routed && end <= size; end++) ws_tunnels_free(ends[end]);
    while (collective_count) free(collectives[--collective_count].signatures);
    while (buffer_count) free(buffers[--buffer_count]);
    return 0;
}
