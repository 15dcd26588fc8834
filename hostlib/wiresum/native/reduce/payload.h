/* Cuts a tensor into the payloads of data chunks, and puts their results back. */
#pragma once

#include "reduce/window.h"

static inline bool ws_is_in_lanes(const ws_collective *collective) {
    return collective->lane_bits && !collective->is_raw;
}

/* Sets the collective's `chunk_values` and `chunks`. */
void ws_payload_cut(const ws_endpoint *endpoint, ws_collective *collective);
/* This rank's exponents for the blocks of one chunk. */
void ws_payload_exponents(const ws_endpoint *endpoint, const ws_collective *collective,
                          uint64_t index, uint8_t *exponents);
/* Whether a chunk is zero here. If it is so on all ranks, its result is bits of zero. */
bool ws_payload_is_zero(const ws_collective *collective, uint64_t index);
/* Gives a chunk's contribution its kind, length and exponents. Its payload may then go anywhere. */
void ws_payload_describe(const ws_endpoint *endpoint, ws_chunk *chunk);
void ws_payload_fill(ws_endpoint *endpoint, const ws_chunk *chunk, uint8_t *payload);
/* These reduce every rank's own values: of a tensor in the handshake, and of one chunk. */
void ws_payload_reduce_inline(const ws_endpoint *endpoint, const ws_collective *collective,
                              uint8_t *out, const void *const *tensors);
void ws_payload_reduce_chunk(ws_endpoint *endpoint, const ws_chunk *chunk, uint8_t *out,
                             const void *const *payloads);
/* Whether a chunk of ranks' own values is first reduced in each domain, with the same bits. */
bool ws_payload_goes_by_domains(const ws_endpoint *endpoint, const ws_chunk *chunk);
/* One step of that. The last is over all the domains. */
void ws_payload_reduce_some(const ws_endpoint *endpoint, const ws_chunk *chunk, uint8_t *out,
                            const void *const *payloads, unsigned count, bool is_last);
/* Copies to the output those of `count` results, from element `first`, that this rank keeps. */
void ws_payload_keep(const ws_collective *collective, const void *values, uint64_t first,
                     size_t count);
void ws_payload_deliver(const ws_endpoint *endpoint, const ws_chunk *chunk, const uint8_t *payload);
void ws_payload_deliver_zeros(const ws_collective *collective, uint64_t index);

/* Fills in `exponents`, before the collective is posted. False at a NaN or an infinity. */
bool ws_payload_find_exponents(const ws_collective *collective);
/* Once a plan is to sum the tensor, turns the collective into one that agrees on `exponents`. */
void ws_payload_leave_to_plan(const ws_endpoint *endpoint, ws_collective *collective);
/* Once the ranks have agreed to send raw values, cuts the tensor again. */
void ws_payload_leave_raw(const ws_endpoint *endpoint, ws_collective *collective);
