#include "wire/tunnels.h"

#include <stdlib.h>

#include "wire/fragments.h"
#include "wire/record.h"

/* A datagram's header is three words: its type and detail, job and epoch; its sender and counter;
 * and its tag. The detail is the length of a record's rest with which the data begins, or the MTU
 * that a ping fills. */
#define HEADER_BYTES 24
#define AT_TAG 16
#define DETAIL_BITS 14
#define IDENTITY_BITS 48
#define COUNTER_BITS 48
enum { DATA = 1, PING, PONG };
#define PING_BYTES (HEADER_BYTES + 8) /* The time at which it was sent, and then any padding. */

#define IPV4_AND_UDP_BYTES 28
#define IPV6_AND_UDP_BYTES 48

#define REPLAY_WINDOW 64 /* The bits of a tunnel's `seen`. */
/* What the kernel takes in one piece. */
#define BURST_BYTES 65000
#define BURSTS 32 /* A job's tunnels share them, so its memory does not grow with its ranks. */
#define LONGEST_HOLD (2 * WS_MILLISECOND) /* Of a packet's end, by ws_tunnels_flush_whole. */

typedef struct burst burst;

typedef struct {
    bool is_open;
    ws_udp_address address;
    uint8_t key[WS_TUNNEL_KEY_BYTES];
    uint64_t sent;
    burst *queue;
    ws_time queued_at, gap; /* Of the latest packet, and the usual time between packets. */
    uint64_t newest, seen;  /* The highest counter taken, and a bit for it and each one before. */
    ws_fragment *fragments; /* Only of datagrams in the replay window, which bounds them. */
    ws_path_mtu mtu;
    ws_path path;
} tunnel;

/* Datagrams for one node, end to end. They get their headers as they leave. */
struct burst {
    tunnel *owner; /* NULL while it is free. */
    size_t length, each;
    size_t last;          /* Where the last datagram begins. */
    bool last_has_record; /* Whether a record begins in it. */
    uint8_t bytes[BURST_BYTES];
};

struct ws_tunnels {
    uint64_t identity; /* The job and the epoch, as in a header's first word. */
    unsigned size, own;
    ws_burst_sender *send;
    void *context;
    uint64_t sent; /* In all. A tunnel counts on from here, so reopening it repeats no counter. */
    burst *bursts[BURSTS];
    unsigned burst_count, next_evicted;
    bool expects_more;
    tunnel all[]; /* The ranks', and then the servers'. */
};

ws_tunnels *ws_tunnels_new(uint16_t job, uint32_t epoch, unsigned size, unsigned own,
                           ws_burst_sender *send, void *context) {
    ws_tunnels *tunnels = calloc(1, sizeof *tunnels + (size + WS_MAX_SERVERS) * sizeof(tunnel));
    if (!tunnels) return NULL;
    tunnels->identity = (uint64_t)job << 32 | epoch;
    tunnels->size = size;
    tunnels->own = own;
    tunnels->send = send;
    tunnels->context = context;
    return tunnels;
}

void ws_tunnels_free(ws_tunnels *tunnels) {
    if (!tunnels) return;
    for (unsigned i = 0; i < tunnels->size + WS_MAX_SERVERS; i++)
        ws_fragments_expire(&tunnels->all[i].fragments, UINT64_MAX);
    for (unsigned i = 0; i < tunnels->burst_count; i++) free(tunnels->bursts[i]);
    free(tunnels);
}

static tunnel *place_of(const ws_tunnels *tunnels, unsigned node) {
    unsigned server = node - WS_FIRST_SERVER;
    if (node == tunnels->own || (node >= tunnels->size && server >= WS_MAX_SERVERS)) return NULL;
    return (tunnel *)&tunnels->all[node < tunnels->size ? node : tunnels->size + server];
}

static tunnel *tunnel_to(const ws_tunnels *tunnels, unsigned node) {
    tunnel *place = place_of(tunnels, node);
    return place && place->is_open ? place : NULL;
}

static unsigned node_of(const ws_tunnels *tunnels, const tunnel *way) {
    unsigned index = way - tunnels->all;
    return index < tunnels->size ? index : WS_FIRST_SERVER + index - tunnels->size;
}

void ws_tunnels_close(ws_tunnels *tunnels, unsigned node) {
    tunnel *way = tunnel_to(tunnels, node);
    if (!way) return;
    if (way->queue) way->queue->owner = NULL;
    ws_fragments_expire(&way->fragments, UINT64_MAX);
    *way = (tunnel){0};
}

bool ws_tunnels_open(ws_tunnels *tunnels, unsigned node, const ws_udp_address *address,
                     const uint8_t key[WS_TUNNEL_KEY_BYTES]) {
    tunnel *way = place_of(tunnels, node);
    if (!way) return false;
    if (!way->is_open || memcmp(way->key, key, sizeof way->key)) {
        ws_tunnels_close(tunnels, node);
        *way = (tunnel){.is_open = true,
                        .sent = tunnels->sent,
                        .mtu = ws_path_mtu_new(),
                        .path.shortest_rtt = WS_NEVER};
        memcpy(way->key, key, sizeof way->key);
    }
    way->address = *address;
    return true;
}

/* Naming the receiver keeps a datagram from being sent on to another node with the same key. */
static uint64_t tag_of(const tunnel *way, const uint8_t *datagram, size_t length,
                       unsigned receiver) {
    uint8_t message[HEADER_BYTES];
    memcpy(message, datagram, AT_TAG);
    ws_store_u64(message + AT_TAG, (uint64_t)receiver << 32 | length);
    return ws_siphash(way->key, message, sizeof message / 8);
}

static void label(const ws_tunnels *tunnels, uint8_t *datagram, uint64_t type, uint64_t detail) {
    ws_store_u64(datagram, (type << DETAIL_BITS | detail) << IDENTITY_BITS | tunnels->identity);
}

static void sign_and_send(ws_tunnels *tunnels, tunnel *way, uint8_t *bytes, size_t length,
                          size_t each) {
    for (size_t start = 0; start < length; start += each, tunnels->sent++) {
        uint8_t *datagram = bytes + start;
        ws_store_u64(datagram + 8, (uint64_t)tunnels->own << COUNTER_BITS | ++way->sent);
        ws_store_u64(datagram + AT_TAG, tag_of(way, datagram, ws_smaller(length - start, each),
                                               node_of(tunnels, way)));
    }
    tunnels->send(tunnels->context, &way->address, bytes, length, each);
}

static void flush(ws_tunnels *tunnels, tunnel *way) {
    burst *queue = way->queue;
    if (!queue) return;
    sign_and_send(tunnels, way, queue->bytes, queue->length, queue->each);
    way->queue = NULL;
    queue->owner = NULL;
}

void ws_tunnels_flush(ws_tunnels *tunnels) {
    for (unsigned i = 0; i < tunnels->burst_count; i++)
        if (tunnels->bursts[i]->owner) flush(tunnels, tunnels->bursts[i]->owner);
}

ws_time ws_tunnels_flush_whole(ws_tunnels *tunnels, ws_time now) {
    ws_time next = WS_NEVER;
    for (unsigned i = 0; i < tunnels->burst_count; i++) {
        burst *queue = tunnels->bursts[i];
        if (!queue->owner) continue;
        const tunnel *way = queue->owner;
        ws_time due = way->queued_at + (way->gap < LONGEST_HOLD / 2 ? LONGEST_HOLD : 0);
        if (queue->last_has_record || now >= due || queue->length - queue->last == queue->each) {
            flush(tunnels, queue->owner);
            continue;
        }
        next = ws_earlier(next, due);
        if (!queue->last) continue;
        sign_and_send(tunnels, queue->owner, queue->bytes, queue->last, queue->each);
        queue->length -= queue->last;
        memcpy(queue->bytes, queue->bytes + queue->last, queue->length);
        queue->last = 0;
    }
    return next;
}

static size_t datagram_bytes(const tunnel *way, unsigned mtu) {
    return mtu - (ws_is_ipv4(&way->address) ? IPV4_AND_UDP_BYTES : IPV6_AND_UDP_BYTES);
}

static void ping(ws_tunnels *tunnels, tunnel *way, unsigned mtu, ws_time now) {
    uint8_t datagram[WS_MOST_MTU];
    size_t length = mtu ? datagram_bytes(way, mtu) : PING_BYTES;
    flush(tunnels, way); /* A record continues only in the very next datagram. */
    memset(datagram, 0, length);
    label(tunnels, datagram, PING, mtu);
    ws_store_u64(datagram + HEADER_BYTES, now);
    sign_and_send(tunnels, way, datagram, length, length);
}

static bool can_ping(unsigned mtu) { return !mtu || (mtu >= WS_LEAST_PING && mtu <= WS_MOST_MTU); }

void ws_tunnels_ping(ws_tunnels *tunnels, unsigned node, unsigned mtu, ws_time now) {
    tunnel *way = tunnel_to(tunnels, node);
    if (way && can_ping(mtu)) ping(tunnels, way, mtu, now);
}

ws_path ws_tunnels_path(const ws_tunnels *tunnels, unsigned node) {
    const tunnel *way = tunnel_to(tunnels, node);
    if (!way) return (ws_path){.shortest_rtt = WS_NEVER};
    ws_path path = way->path;
    path.mtu = way->mtu.mtu;
    return path;
}

/* NULL if there is none and no memory. */
static burst *free_burst(ws_tunnels *tunnels) {
    for (unsigned i = 0; i < tunnels->burst_count; i++)
        if (!tunnels->bursts[i]->owner) return tunnels->bursts[i];
    burst *queue = tunnels->burst_count < BURSTS ? malloc(sizeof *queue) : NULL;
    if (queue) return tunnels->bursts[tunnels->burst_count++] = queue;
    if (!tunnels->burst_count) return NULL;
    queue = tunnels->bursts[tunnels->next_evicted++ % tunnels->burst_count];
    flush(tunnels, queue->owner);
    return queue;
}

/* `left` counts the bytes of the current record that are yet to be queued. */
static void begin_datagram(const ws_tunnels *tunnels, burst *queue, size_t left) {
    queue->last = queue->length;
    queue->last_has_record = false;
    label(tunnels, queue->bytes + queue->last, DATA, left);
    queue->length += HEADER_BYTES;
}

static void append(const ws_tunnels *tunnels, burst *queue, const uint8_t *bytes, size_t length,
                   size_t following) {
    while (length) {
        if (queue->length == queue->last + queue->each)
            begin_datagram(tunnels, queue, length + following);
        size_t taken = ws_smaller(length, queue->last + queue->each - queue->length);
        memcpy(queue->bytes + queue->length, bytes, taken);
        queue->length += taken;
        bytes += taken;
        length -= taken;
    }
}

bool ws_tunnels_send(ws_tunnels *tunnels, unsigned node, const uint8_t *header,
                     const uint8_t *payload, size_t length, ws_time now) {
    tunnel *way = tunnel_to(tunnels, node);
    if (!way || length > WS_BLOCK_BYTES) return false;
    bool is_resent = header[1] & (WS_REPAIR | WS_URGENT);
    unsigned trial = length ? ws_path_mtu_sending(&way->mtu, is_resent, now) : 0;
    if (trial) ping(tunnels, way, trial, now);

    /* A record may begin two new datagrams. */
    size_t each = datagram_bytes(way, way->mtu.mtu);
    burst *queue = way->queue;
    if (queue && (queue->each != each ||
                  queue->length + WS_MOST_RECORD_BYTES + 2 * HEADER_BYTES > BURST_BYTES))
        flush(tunnels, way);
    if (!way->queue) {
        if (!(way->queue = queue = free_burst(tunnels))) return false;
        queue->owner = way;
        queue->each = each;
        queue->length = 0;
    }
    if (!queue->length || queue->length == queue->last + each) begin_datagram(tunnels, queue, 0);
    queue->last_has_record = true;
    if (now > way->queued_at)
        way->gap += (ws_earlier(now - way->queued_at, 2 * LONGEST_HOLD) - way->gap) / 8;
    way->queued_at = now;
    uint8_t start[WS_HEADER_BYTES];
    append(tunnels, queue, start, ws_record_begin(start, header, length), length);
    append(tunnels, queue, payload, length, 0);
    return true;
}

static bool is_fresh(tunnel *way, uint64_t counter) {
    bool is_newest = counter > way->newest;
    if (is_newest) {
        if (way->path.taken) way->path.missed += counter - way->newest - 1;
        way->seen =
            counter - way->newest < REPLAY_WINDOW ? way->seen << (counter - way->newest) : 0;
        way->newest = counter;
    }
    uint64_t age = way->newest - counter;
    if (age >= REPLAY_WINDOW || way->seen >> age & 1) return false;
    way->seen |= UINT64_C(1) << age;
    way->path.taken++;
    if (!is_newest && way->path.missed) way->path.missed--;
    return true;
}

typedef struct {
    const uint8_t *datagram;
    ws_packet_handler *handler;
    void *context;
} delivery;

/* A record lies at any address, but the engine reads a payload's values by their types. */
static void deliver(const delivery *to, const uint8_t *record) {
    _Alignas(WS_HEADER_BYTES) uint8_t room[2 * WS_HEADER_BYTES + WS_BLOCK_BYTES];
    uint8_t *packet = room + WS_HEADER_BYTES;
    size_t payload = ws_record_payload_bytes(record);
    ws_record_header(packet, record, to->datagram);
    memcpy(packet + WS_HEADER_BYTES, record + ws_record_bytes(record) - payload, payload);
    to->handler(to->context, packet, WS_HEADER_BYTES + payload);
}

static void take_fragment(tunnel *way, const delivery *to, ws_extent extent, const uint8_t *bytes) {
    uint8_t record[WS_MOST_RECORD_BYTES];
    size_t length = ws_fragments_add(&way->fragments, extent, bytes, record);
    if (length >= WS_RECORD_PREFIX_BYTES && ws_record_bytes(record) == length) deliver(to, record);
}

/* The first `left` bytes continue a record. Returns whether the datagram ends within one. */
static bool take_data(tunnel *way, const delivery *to, size_t length, size_t left,
                      uint64_t counter) {
    const uint8_t *bytes = to->datagram + HEADER_BYTES;
    length -= HEADER_BYTES;
    size_t start = ws_smaller(left, length);
    if (start)
        take_fragment(way, to, (ws_extent){counter, counter, false, left <= length, start}, bytes);
    while (length - start >= WS_RECORD_PREFIX_BYTES) {
        size_t whole = ws_record_bytes(bytes + start);
        if (!whole) return false;
        if (whole > length - start) break;
        deliver(to, bytes + start);
        start += whole;
    }
    if (start == length) return left > length;
    take_fragment(way, to, (ws_extent){counter, counter, true, false, length - start},
                  bytes + start);
    return true;
}

static void answer(ws_tunnels *tunnels, tunnel *way, const uint8_t *datagram, unsigned mtu) {
    uint8_t pong[PING_BYTES];
    flush(tunnels, way);
    memcpy(pong, datagram, sizeof pong);
    label(tunnels, pong, PONG, mtu);
    sign_and_send(tunnels, way, pong, sizeof pong, sizeof pong);
}

static void take_pong(tunnel *way, const uint8_t *pong, unsigned mtu, ws_time now) {
    ws_time rtt = (uint64_t)now - ws_load_u64(pong + HEADER_BYTES);
    way->path.answers++;
    if (rtt >= 0) way->path.shortest_rtt = ws_earlier(way->path.shortest_rtt, rtt);
    if (rtt >= 0) way->path.latest_rtt = rtt;
    if (mtu > way->path.largest_mtu) way->path.largest_mtu = mtu;
    ws_path_mtu_answered(&way->mtu, mtu, now);
}

bool ws_tunnels_receive(ws_tunnels *tunnels, const uint8_t *datagram, size_t length, ws_time now,
                        ws_packet_handler *handler, void *context) {
    if (length < HEADER_BYTES) return false;
    uint64_t first = ws_load_u64(datagram), second = ws_load_u64(datagram + 8);
    uint64_t counter = second & ((UINT64_C(1) << COUNTER_BITS) - 1);
    unsigned type = first >> (IDENTITY_BITS + DETAIL_BITS);
    unsigned detail = first >> IDENTITY_BITS & ((1 << DETAIL_BITS) - 1);
    tunnel *way = tunnel_to(tunnels, second >> COUNTER_BITS);
    if (!way || first << 16 >> 16 != tunnels->identity ||
        ws_load_u64(datagram + AT_TAG) != tag_of(way, datagram, length, tunnels->own) || !type ||
        (type != DATA && (length < PING_BYTES || !can_ping(detail))))
        return false;
    if (!is_fresh(way, counter)) return false;
    if (way->newest > REPLAY_WINDOW)
        ws_fragments_expire(&way->fragments, way->newest - REPLAY_WINDOW);
    if (type == DATA)
        tunnels->expects_more =
            take_data(way, &(delivery){datagram, handler, context}, length, detail, counter);
    else if (type == PING)
        answer(tunnels, way, datagram, detail);
    else
        take_pong(way, datagram, detail, now);
    return true;
}

bool ws_tunnels_expects_more(const ws_tunnels *tunnels) { return tunnels->expects_more; }
