/* One reduction. Every collective is exactly one, perhaps of nothing. */
#pragma once

#include "base/outcome.h"
#include "codec/types.h"
#include "wire/packet.h"

#define WS_SIGNATURE_BYTES 16
#define WS_INLINE_BYTES (WS_BLOCK_BYTES - 32) /* A tensor up to this travels in the handshake. */

/* How sums travel. One vote for the ring carries. */
typedef enum { WS_THROUGH_SWITCHES, WS_AROUND_RING } ws_route;

/* The caller owns it, zeroes it and fills in its first part. It and its buffers must stay in place
 * while `outcome` is WS_PENDING. */
typedef struct ws_collective {
    /* Must be equal on all ranks, and determine the next four. */
    uint8_t signature[WS_SIGNATURE_BYTES];
    uint64_t count;
    ws_type type;
    ws_operator op;
    /* 32, 16 or 8 for a sum in integers that switches can add. With 0, each chunk's owner reduces
     * the ranks' own values. */
    unsigned lane_bits;
    float *residual;  /* For error feedback in narrow lanes, or NULL. */
    bool must_cancel; /* A result other than zeros is a mismatch for the messages after it. */
    ws_route route;   /* This rank's vote, and later the route agreed. */
    /* With 32-bit lanes, if all ranks vote so, their own values go to each chunk's owner, which
     * gives them the bits that the lanes would. A rank of an earlier release never does. */
    bool votes_raw;
    const void *input;
    void *output; /* Receives `kept` elements of the result, from element `first_kept`. */
    uint64_t first_kept, kept;
    /* In a scatter, where the part that each rank keeps ends. Only if all ranks give this does a
     * sum go to its keeper alone. */
    const uint64_t *part_ends;
    /* Names the plan that this rank would follow instead, or is 0. All must offer the same one. */
    uint64_t offer;
    /* With an offer to sum the tensor, one for each block. If all ranks make that offer, the
     * collective only agrees on these, and leaves the tensor to the plan. */
    uint8_t *exponents;
    ws_deadline deadline; /* It covers the collective's messages and its plan too. */

    ws_outcome outcome;
    uint64_t number; /* Counts from 0. */
    /* After WS_MISMATCH, each rank's signature, or zeros if unknown. The caller frees it. */
    uint8_t *signatures;

    struct ws_collective *next;
    bool has_sent_handshake, agreed, planned, is_raw, is_surveyed;
    bool has_sent_preview, is_previewed; /* See previews.h. */
    uint64_t chunk_values, chunks, chunks_sent, chunks_done;
} ws_collective;

/* Whether its sums go to their keepers alone. Known once the ranks have agreed. */
static inline bool ws_is_scattered(const ws_collective *collective) {
    return collective->is_surveyed && collective->part_ends;
}

/* The outcome as it counts for the messages and the plan that wait for the collective. */
static inline ws_outcome ws_outcome_for_followers(const ws_collective *collective) {
    if (collective->outcome == WS_PENDING && collective->is_previewed) return WS_DONE;
    if (collective->outcome != WS_DONE || !collective->must_cancel) return collective->outcome;
    for (size_t i = 0; i < collective->kept * ws_type_bytes(collective->type); i++)
        if (((const uint8_t *)collective->output)[i]) return WS_MISMATCH;
    return WS_DONE;
}
