/* Cuts a tensor into chunks, and puts their results back. */
#include "fold.h"
#include "state.h"

/* Losses and counters sit beside each other in tiny tensors, whatever their scales. */
#define ALWAYS_EXACT_BYTES 256

static ws_format format_of(const ws_engine *engine, const ws_collective *collective) {
    return (ws_format){collective->type, collective->op, engine->config.size};
}

static const uint8_t *input_at(const ws_collective *collective, uint64_t element) {
    return (const uint8_t *)collective->input + element * ws_type_bytes(collective->type);
}

/* How many of `most` elements from `first` exist. */
static size_t available(const ws_collective *collective, uint64_t first, size_t most) {
    return first < collective->count ? ws_smaller(collective->count - first, most) : 0;
}

void ws_payload_plan(const ws_engine *engine, ws_collective *collective) {
    ws_type type = collective->type;
    uint64_t bytes = collective->count * ws_type_bytes(type);
    bool fits_lane = type == WS_INT32 || type == WS_UINT32 || type == WS_FLOAT16 ||
                     type == WS_BFLOAT16 || type == WS_FLOAT32;
    collective->in_lanes = fits_lane && collective->op <= WS_AVG && !collective->exact &&
                           bytes > ALWAYS_EXACT_BYTES && engine->config.size > 1;
    collective->chunk_values = collective->in_lanes ? engine->config.blocks * WS_BLOCK_VALUES
                                                    : engine->payload_bytes / ws_type_bytes(type);
    if (bytes > WS_INLINE_BYTES)
        collective->chunks = (collective->count - 1) / collective->chunk_values + 1;
}

void ws_payload_exponents(const ws_engine *engine, const ws_collective *collective, uint64_t index,
                          uint8_t *exponents) {
    ws_format format = format_of(engine, collective);
    for (unsigned block = 0; block < engine->config.blocks; block++) {
        uint64_t first = index * collective->chunk_values + block * WS_BLOCK_VALUES;
        size_t count = available(collective, first, WS_BLOCK_VALUES);
        exponents[block] =
            count ? ws_block_exponent(&format, input_at(collective, first), count) : 0;
    }
}

void ws_payload_fill(const ws_engine *engine, ws_chunk *chunk, uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    ws_packet *packet = &chunk->contribution;
    uint64_t first = chunk->index * collective->chunk_values;
    if (collective->in_lanes)
        ws_payload_exponents(engine, collective, chunk->index + engine->config.window,
                             packet->header.exponents);

    if (!collective->in_lanes || memchr(chunk->exponents, WS_NON_FINITE, engine->config.blocks)) {
        size_t count = available(collective, first, collective->chunk_values);
        size_t bytes = count * ws_type_bytes(collective->type);
        packet->header.kind = WS_VALUES;
        packet->length = ws_padded(bytes);
        memcpy(payload, input_at(collective, first), bytes);
        memset(payload + bytes, 0, packet->length - bytes);
        return;
    }
    ws_format format = format_of(engine, collective);
    packet->header.kind = collective->route == WS_AROUND_RING ? WS_PIECE : WS_CONTRIBUTION;
    packet->length = engine->payload_bytes;
    for (unsigned block = 0; block < engine->config.blocks; block++, first += WS_BLOCK_VALUES) {
        size_t count = available(collective, first, WS_BLOCK_VALUES);
        ws_block_encode(&format, payload + block * WS_BLOCK_BYTES,
                        input_at(collective, count ? first : 0), count, chunk->exponents[block]);
    }
}

void ws_payload_reduce(const ws_engine *engine, const ws_collective *collective, uint8_t *out,
                       const void *const *values, size_t count) {
    ws_format format = format_of(engine, collective);
    if (collective->in_lanes)
        ws_blocks_reduce(&format, out, values, count);
    else
        ws_fold(out, values, format.ranks, 0, count, format.type, format.op);
}

void ws_payload_keep(const ws_collective *collective, const void *values, uint64_t first,
                     size_t count) {
    size_t bytes = ws_type_bytes(collective->type);
    uint64_t from = first > collective->first_kept ? first : collective->first_kept;
    uint64_t to = ws_smaller(first + count, collective->first_kept + collective->kept);
    if (from < to)
        memcpy((uint8_t *)collective->output + (from - collective->first_kept) * bytes,
               (const uint8_t *)values + (from - first) * bytes, (to - from) * bytes);
}

void ws_payload_deliver(const ws_engine *engine, const ws_chunk *chunk, const uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    uint64_t first = chunk->index * collective->chunk_values;
    if (chunk->contribution.header.kind == WS_VALUES) {
        ws_payload_keep(collective, payload, first,
                        available(collective, first, collective->chunk_values));
        return;
    }
    ws_format format = format_of(engine, collective);
    for (unsigned block = 0; block < engine->config.blocks; block++, first += WS_BLOCK_VALUES) {
        _Alignas(32) uint8_t values[WS_BLOCK_BYTES];
        size_t count = available(collective, first, WS_BLOCK_VALUES);
        ws_block_decode(&format, values, payload + block * WS_BLOCK_BYTES, count,
                        chunk->exponents[block]);
        ws_payload_keep(collective, values, first, count);
    }
}
