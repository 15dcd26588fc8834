/* Cuts a tensor into chunks, and puts their results back. */
#include "fold.h"
#include "narrow.h"
#include "state.h"

/* Tiny tensors are added in their own type, as NumPy would add them. */
#define ALWAYS_EXACT_BYTES 256

static ws_format format_of(const ws_engine *engine, const ws_collective *collective) {
    return (ws_format){collective->type, collective->op, engine->config.size};
}

static const uint8_t *input_at(const ws_collective *collective, uint64_t element) {
    return (const uint8_t *)collective->input + element * ws_type_bytes(collective->type);
}

static uint8_t *output_at(const ws_collective *collective, uint64_t element) {
    return (uint8_t *)collective->output +
           (element - collective->first_kept) * ws_type_bytes(collective->type);
}

static float *residual_at(const ws_collective *collective, uint64_t element) {
    return collective->residual ? collective->residual + element : NULL;
}

static size_t block_values(const ws_collective *collective) {
    return collective->narrow ? WS_NARROW_VALUES : WS_BLOCK_VALUES;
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
    collective->narrow &= collective->in_lanes && !ws_is_integer(type);
    collective->chunk_values = collective->in_lanes
                                   ? engine->config.blocks * block_values(collective)
                                   : engine->payload_bytes / ws_type_bytes(type);
    if (bytes > WS_INLINE_BYTES)
        collective->chunks = (collective->count - 1) / collective->chunk_values + 1;
}

void ws_payload_exponents(const ws_engine *engine, const ws_collective *collective, uint64_t index,
                          uint8_t *exponents) {
    ws_format format = format_of(engine, collective);
    for (unsigned block = 0; block < engine->config.blocks; block++) {
        uint64_t first = index * collective->chunk_values + block * block_values(collective);
        size_t count = available(collective, first, block_values(collective));
        if (!count)
            exponents[block] = 0;
        else if (collective->narrow)
            exponents[block] = ws_narrow_exponent(&format, input_at(collective, first),
                                                  residual_at(collective, first), count);
        else
            exponents[block] = ws_block_exponent(&format, input_at(collective, first), count);
    }
}

void ws_payload_fill(ws_engine *engine, ws_chunk *chunk, uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    ws_packet *packet = &chunk->contribution;
    uint64_t first = chunk->index * collective->chunk_values;
    if (collective->in_lanes)
        ws_payload_exponents(engine, collective, chunk->index + engine->config.window,
                             packet->header.exponents);

    bool is_summable =
        collective->in_lanes && !memchr(chunk->exponents, WS_NON_FINITE, engine->config.blocks);
    if (!is_summable && !collective->narrow) {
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
    if (!is_summable) packet->header.kind = WS_VALUES;
    packet->length = engine->payload_bytes;
    uint64_t *zeroed = &engine->statistics.values_zeroed;
    for (unsigned block = 0; block < engine->config.blocks; block++, payload += WS_BLOCK_BYTES) {
        size_t count = available(collective, first, block_values(collective));
        if (!count)
            memset(payload, 0, WS_BLOCK_BYTES);
        else if (collective->narrow)
            *zeroed +=
                ws_narrow_encode(&format, payload, input_at(collective, first),
                                 residual_at(collective, first), count, chunk->exponents[block]);
        else
            *zeroed += ws_block_encode(&format, payload, input_at(collective, first), count,
                                       chunk->exponents[block]);
        first += count;
    }
}

/* Losses and counters sit beside each other in small tensors, whatever their scales. */
void ws_payload_reduce_inline(const ws_engine *engine, const ws_collective *collective,
                              uint8_t *out, const void *const *tensors) {
    ws_format format = format_of(engine, collective);
    if (collective->in_lanes)
        ws_blocks_reduce_precisely(&format, out, tensors, collective->count);
    else
        ws_fold(out, tensors, format.ranks, 0, collective->count, format.type, format.op);
}

void ws_payload_reduce_chunk(const ws_engine *engine, const ws_chunk *chunk, uint8_t *out,
                             const void *const *payloads) {
    const ws_collective *collective = chunk->collective;
    ws_format format = format_of(engine, collective);
    /* Padding is zero on every rank, so it may be reduced with the rest. */
    size_t count = chunk->contribution.length / ws_type_bytes(collective->type);
    if (collective->narrow)
        for (unsigned block = 0; block < engine->config.blocks; block++)
            ws_narrow_reduce(&format, out, payloads, block * WS_BLOCK_BYTES,
                             chunk->exponents[block]);
    else if (collective->in_lanes)
        ws_blocks_reduce(&format, out, payloads, count);
    else
        ws_fold(out, payloads, format.ranks, 0, count, format.type, format.op);
}

void ws_payload_keep(const ws_collective *collective, const void *values, uint64_t first,
                     size_t count) {
    size_t bytes = ws_type_bytes(collective->type);
    uint64_t from = first > collective->first_kept ? first : collective->first_kept;
    uint64_t to = ws_smaller(first + count, collective->first_kept + collective->kept);
    if (from < to)
        memcpy(output_at(collective, from), (const uint8_t *)values + (from - first) * bytes,
               (to - from) * bytes);
}

void ws_payload_deliver(const ws_engine *engine, const ws_chunk *chunk, const uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    uint64_t first = chunk->index * collective->chunk_values;
    if (chunk->contribution.header.kind == WS_VALUES && !collective->narrow) {
        ws_payload_keep(collective, payload, first,
                        available(collective, first, collective->chunk_values));
        return;
    }
    ws_format format = format_of(engine, collective);
    for (unsigned block = 0; block < engine->config.blocks; block++, payload += WS_BLOCK_BYTES) {
        _Alignas(64) uint8_t scratch[WS_NARROW_VALUES * sizeof(float)];
        size_t count = available(collective, first, block_values(collective));
        bool is_all_kept = count && first >= collective->first_kept &&
                           first + count <= collective->first_kept + collective->kept;
        uint8_t *values = is_all_kept ? output_at(collective, first) : scratch;
        (collective->narrow ? ws_narrow_decode : ws_block_decode)(&format, values, payload, count,
                                                                  chunk->exponents[block]);
        if (!is_all_kept) ws_payload_keep(collective, values, first, count);
        first += count;
    }
}
