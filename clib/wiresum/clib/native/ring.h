/* Memory shared with the helper. Calls end in the order in which they started, so it is a ring.
 * A full ring is replaced by a larger one, and lasts until its last block is released. */
#pragma once

#include <stdbool.h>

#include "wiresum.h"

typedef struct ws_ring ws_ring;

typedef struct {
    ws_ring *ring;
    char *data;
    size_t offset, bytes;
} ws_block;

/* If it has to replace `*ring`, `*memfd` is the new one's file, for the caller to send and close.
 */
wiresum_status ws_ring_take(ws_ring **ring, size_t bytes, ws_block *block, int *memfd);
void ws_ring_release(ws_block block);
/* Says that no more will be taken from `ring`, which may be NULL. */
void ws_ring_retire(ws_ring *ring);
