#define _GNU_SOURCE
#include "io/rings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "wire/packet.h"

#define LINE 64
/* Processors fetch lines in pairs, so what different ranks write lies this far apart. */
#define APART 128
#define LONGEST_DATAGRAM (WS_HEADER_BYTES + WS_MAX_PAYLOAD)
/* A record is a line that holds the length, and then the datagram. */
#define RECORD_BYTES(length) (LINE + ((size_t)(length) + LINE - 1) / LINE * LINE)
/* A record is never cut in two. One that starts near the end runs on into this much spare room. */
#define OVERHANG RECORD_BYTES(LONGEST_DATAGRAM)
/* A writer waits for no more than this to be read before it hears back. */
#define BATCH_BYTES (128 << 10)

/* The memory holds one of these for each seat, and then the rings. */
typedef struct {
    _Alignas(APART) atomic_uint is_asleep;
} shared_seat;

/* Both counts are of bytes, and only grow. */
typedef struct {
    _Alignas(APART) _Atomic uint64_t written;
    _Alignas(APART) _Atomic uint64_t read;
    _Alignas(APART) uint8_t records[];
} shared_ring;

/* A neighbour can write anything anywhere, so each end keeps its own count in private. */
typedef struct {
    shared_ring *ring;
    uint64_t position;
    uint64_t last_seen_read; /* For a writer. */
} ring_end;

struct ws_rings {
    ws_shared_memory shared;
    shared_seat *seats;
    size_t mapped_bytes, ring_bytes;
    unsigned unflushed; /* A bit for each seat. */
    ring_end to[WS_MOST_SEATS], from[WS_MOST_SEATS];
};

static size_t whole_lines(uint64_t bytes) { return bytes / LINE * LINE; }

static shared_ring *ring_between(const ws_rings *rings, unsigned writer, unsigned reader) {
    unsigned seats = rings->shared.seats, index = reader * (seats - 1) + writer - (writer > reader);
    size_t stride = sizeof(shared_ring) + rings->ring_bytes + OVERHANG;
    return (shared_ring *)((uint8_t *)&rings->seats[seats] + index * stride);
}

/* The room for records in each ring, or 0 if the memory will not do. Memory that could shrink would
 * let a neighbour crash this process. */
static size_t find_ring_bytes(const ws_shared_memory *shared) {
    struct stat status;
    int seals = fcntl(shared->memory, F_GET_SEALS);
    if (shared->seats < 2 || shared->seats > WS_MOST_SEATS || shared->own_seat >= shared->seats ||
        seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(shared->memory, &status))
        return 0;
    size_t stride = status.st_size / (shared->seats * (shared->seats - 1)) / APART * APART;
    size_t overhead = 2 * sizeof(shared_seat) + sizeof(shared_ring) + OVERHANG;
    return stride >= overhead + 2 * OVERHANG ? stride - overhead : 0;
}

ws_rings *ws_rings_map(const ws_shared_memory *shared) {
    size_t ring_bytes = find_ring_bytes(shared);
    errno = EINVAL;
    ws_rings *rings = ring_bytes ? calloc(1, sizeof *rings) : NULL;
    if (!rings) return NULL;
    unsigned seats = shared->seats, own = shared->own_seat;
    rings->shared = *shared;
    rings->ring_bytes = ring_bytes;
    rings->mapped_bytes = seats * sizeof(shared_seat) +
                          seats * (seats - 1) * (sizeof(shared_ring) + ring_bytes + OVERHANG);
    rings->seats =
        mmap(NULL, rings->mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, shared->memory, 0);
    if (rings->seats == MAP_FAILED) {
        free(rings);
        return NULL;
    }
    madvise(rings->seats, rings->mapped_bytes, MADV_DONTFORK);
    /* The session may have used the rings before, through an earlier event loop. */
    for (unsigned seat = 0; seat < seats; seat++) {
        if (seat == own) continue;
        shared_ring *to = ring_between(rings, own, seat), *from = ring_between(rings, seat, own);
        rings->to[seat] = (ring_end){to, whole_lines(to->written), to->read};
        rings->from[seat] = (ring_end){from, whole_lines(from->read), 0};
    }
    return rings;
}

void ws_rings_free(ws_rings *rings) {
    if (rings) munmap(rings->seats, rings->mapped_bytes);
    free(rings);
}

unsigned ws_rings_capacity(const ws_rings *rings, unsigned blocks) {
    return rings->ring_bytes / RECORD_BYTES(WS_HEADER_BYTES + blocks * WS_BLOCK_BYTES);
}

static uint8_t *next_record(const ws_rings *rings, const ring_end *end) {
    return end->ring->records + end->position % rings->ring_bytes;
}

static bool has_room(const ws_rings *rings, ring_end *end, size_t bytes) {
    if (end->position - end->last_seen_read <= rings->ring_bytes - bytes) return true;
    end->last_seen_read = atomic_load_explicit(&end->ring->read, memory_order_acquire);
    return end->position - end->last_seen_read <= rings->ring_bytes - bytes;
}

uint8_t *ws_rings_reserve(ws_rings *rings, unsigned seat, size_t length) {
    ring_end *end = &rings->to[seat];
    size_t bytes = RECORD_BYTES(length);
    if (!end->ring || !has_room(rings, end, bytes)) return NULL;
    uint8_t *record = next_record(rings, end);
    *(uint32_t *)record = length;
    end->position += bytes;
    rings->unflushed |= 1u << seat;
    return record + LINE;
}

/* A writer publishes and then looks for a sleeper, and a reader does the reverse. Both are
 * sequentially consistent, so at least one of them sees the other. */
void ws_rings_flush(ws_rings *rings) {
    for (unsigned left = rings->unflushed; left; left &= left - 1) {
        ring_end *end = &rings->to[__builtin_ctz(left)];
        atomic_store(&end->ring->written, end->position);
    }
    for (; rings->unflushed; rings->unflushed &= rings->unflushed - 1) {
        unsigned seat = __builtin_ctz(rings->unflushed);
        atomic_uint *is_asleep = &rings->seats[seat].is_asleep;
        if (atomic_load(is_asleep) && atomic_exchange(is_asleep, false))
            eventfd_write(rings->shared.doorbells[seat], 1);
    }
}

static uint64_t unread_bytes(const ring_end *end) {
    return end->ring ? whole_lines(atomic_load(&end->ring->written)) - end->position : 0;
}

static void deliver_batch(const ws_rings *rings, ring_end *end, ws_datagram_handler *handler,
                          void *context) {
    uint64_t unread = unread_bytes(end);
    if (!unread) return;
    for (size_t taken = 0; unread && taken < BATCH_BYTES;) {
        const uint8_t *record = next_record(rings, end);
        size_t length = *(const volatile uint32_t *)record, bytes = RECORD_BYTES(length);
        if (unread > rings->ring_bytes || length > LONGEST_DATAGRAM || bytes > unread)
            bytes = unread; /* Nonsense is lost, with all that follows it. */
        else
            handler(context, record + LINE, length, true);
        end->position += bytes;
        unread -= bytes;
        taken += bytes;
    }
    atomic_store_explicit(&end->ring->read, end->position, memory_order_release);
}

void ws_rings_deliver(ws_rings *rings, ws_datagram_handler *handler, void *context) {
    for (unsigned seat = 0; seat < rings->shared.seats; seat++)
        deliver_batch(rings, &rings->from[seat], handler, context);
}

bool ws_rings_have_news(const ws_rings *rings) {
    for (unsigned seat = 0; seat < rings->shared.seats; seat++)
        if (unread_bytes(&rings->from[seat])) return true;
    return false;
}

bool ws_rings_may_sleep(ws_rings *rings) {
    if (ws_rings_have_news(rings)) return false;
    atomic_store(&rings->seats[rings->shared.own_seat].is_asleep, true);
    return !ws_rings_have_news(rings);
}

void ws_rings_stay_awake(ws_rings *rings) {
    atomic_uint *is_asleep = &rings->seats[rings->shared.own_seat].is_asleep;
    if (atomic_load_explicit(is_asleep, memory_order_relaxed)) atomic_store(is_asleep, false);
}
