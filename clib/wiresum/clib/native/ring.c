#include "ring.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "error.h"

enum { ALIGNMENT = 64, SMALLEST_RING = 1 << 20 };

struct ws_ring {
    char *base;
    size_t size;
    size_t head, tail; /* Where the newest block ends, and where the last one released did. */
    size_t blocks;
    bool is_retired;
};

static bool resize(int file, size_t size) {
    /* Past this limit the kernel would end the program with SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    return ftruncate(file, (off_t)size) == 0;
}

static ws_ring *create(size_t size, int *memfd) {
    ws_ring *ring = calloc(1, sizeof *ring);
    int file = ring ? memfd_create("wiresum", MFD_CLOEXEC) : -1;
    void *base = MAP_FAILED;
    if (file >= 0 && resize(file, size))
        base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (base == MAP_FAILED) {
        ws_fail(WIRESUM_ERROR, "cannot share %zu bytes with the helper process: %m", size);
        if (file >= 0) close(file);
        free(ring);
        return NULL;
    }
    madvise(base, size, MADV_DONTFORK);
    *ring = (ws_ring){.base = base, .size = size};
    *memfd = file;
    return ring;
}

static void free_if_unused(ws_ring *ring) {
    if (!ring->is_retired || ring->blocks) return;
    munmap(ring->base, ring->size);
    free(ring);
}

/* Moves the head to a place with room, if there is one. */
static bool find_room(ws_ring *ring, size_t bytes) {
    if (!ring->blocks)
        ring->head = ring->tail = 0;
    else if (ring->head <= ring->tail)
        return ring->tail - ring->head >= bytes;
    if (ring->size - ring->head >= bytes) return true;
    if (ring->tail < bytes) return false;
    ring->head = 0;
    return true;
}

wiresum_status ws_ring_take(ws_ring **current, size_t bytes, ws_block *block, int *memfd) {
    bytes = roundup(MAX(bytes, 1), ALIGNMENT);
    ws_ring *ring = *current;
    if (!ring || !find_room(ring, bytes)) {
        ring = create(MAX(bytes, ring ? 2 * ring->size : SMALLEST_RING), memfd);
        if (!ring) return WIRESUM_ERROR;
        ws_ring_retire(*current);
        *current = ring;
    }
    *block = (ws_block){ring, ring->base + ring->head, ring->head, bytes};
    ring->head += bytes;
    ring->blocks++;
    return WIRESUM_OK;
}

void ws_ring_release(ws_block block) {
    if (!block.ring) return;
    block.ring->tail = block.offset + block.bytes;
    block.ring->blocks--;
    free_if_unused(block.ring);
}

void ws_ring_retire(ws_ring *ring) {
    if (!ring) return;
    ring->is_retired = true;
    free_if_unused(ring);
}
