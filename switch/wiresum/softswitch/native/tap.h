/* Copies of the frames that cross a switch's ports, kept until a capture takes them.
 *
 * The forwarding thread adds frames and one other thread takes them. A full tap counts what it
 * misses, so a slow reader never holds up the switch. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TAP_BYTES (16 << 20)
#define TAP_EVERY_PORT (-1)

/* Comes before each frame. tap.py reads it. */
typedef struct {
    uint64_t time_ns; /* since 1970 */
    uint32_t length;
    uint16_t port, is_leaving;
} TapRecord;

typedef struct {
    uint8_t *bytes;
    size_t used;
    uint64_t missed; /* frames that came after those in `bytes` */
} TapBatch;

typedef struct {
    int port;
    pthread_mutex_t lock;
    TapBatch filling;
    uint8_t *spare;
    uint8_t room[2][TAP_BYTES];
} Tap;

/* NULL if memory is short. */
Tap *tap_create(int port);
/* Harmless for NULL. */
void tap_destroy(Tap *tap);

void tap_add(Tap *tap, uint16_t port, bool is_leaving, const uint8_t *frame, size_t length);

/* All that was added since the last call. Its bytes last until the next. */
TapBatch tap_take(Tap *tap);
