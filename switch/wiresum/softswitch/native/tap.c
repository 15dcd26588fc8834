#include "tap.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"

Tap *tap_create(int port) {
    Tap *tap = calloc(1, sizeof *tap);
    if (!tap) return NULL;
    tap->port = port;
    tap->filling.bytes = tap->room[0];
    tap->spare = tap->room[1];
    pthread_mutex_init(&tap->lock, NULL);
    return tap;
}

void tap_destroy(Tap *tap) {
    if (tap) pthread_mutex_destroy(&tap->lock);
    free(tap);
}

void tap_add(Tap *tap, uint16_t port, bool is_leaving, const uint8_t *frame, size_t length) {
    if (tap->port != TAP_EVERY_PORT && tap->port != port) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t time_ns = now.tv_sec * WS_SECOND + now.tv_nsec;
    TapRecord record = {time_ns, (uint32_t)length, port, is_leaving};
    pthread_mutex_lock(&tap->lock);
    TapBatch *batch = &tap->filling;
    /* After one miss even a short frame is refused, so that a batch has no gap in it. */
    if (batch->missed || batch->used + sizeof record + length > TAP_BYTES) {
        batch->missed++;
    } else {
        memcpy(batch->bytes + batch->used, &record, sizeof record);
        memcpy(batch->bytes + batch->used + sizeof record, frame, length);
        batch->used += sizeof record + length;
    }
    pthread_mutex_unlock(&tap->lock);
}

TapBatch tap_take(Tap *tap) {
    pthread_mutex_lock(&tap->lock);
    TapBatch batch = tap->filling;
    tap->filling = (TapBatch){.bytes = tap->spare};
    pthread_mutex_unlock(&tap->lock);
    tap->spare = batch.bytes;
    return batch;
}
