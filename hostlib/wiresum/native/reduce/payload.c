#include "reduce/payload.h"

#include "base/zeros.h"
#include "codec/fold.h"
#include "codec/narrow.h"

static ws_format format_of(const ws_endpoint *endpoint, const ws_collective *collective) {
    return (ws_format){collective->type, collective->op, endpoint->config.size,
                       collective->lane_bits};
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

static bool is_narrow(const ws_collective *collective) {
    return collective->lane_bits && collective->lane_bits < 32;
}

static size_t block_values(const ws_collective *collective) {
    return is_narrow(collective) ? ws_narrow_values(collective->lane_bits) : WS_BLOCK_VALUES;
}

/* How many of `most` elements from `first` exist. */
static size_t available(const ws_collective *collective, uint64_t first, size_t most) {
    return first < collective->count ? ws_smaller(collective->count - first, most) : 0;
}

void ws_payload_cut(const ws_endpoint *endpoint, ws_collective *collective) {
    size_t width = ws_type_bytes(collective->type);
    collective->chunk_values = ws_is_in_lanes(collective)
                                   ? endpoint->config.blocks * block_values(collective)
                                   : endpoint->payload_bytes / width;
    if (collective->count * width > WS_INLINE_BYTES)
        collective->chunks = (collective->count - 1) / collective->chunk_values + 1;
}

void ws_payload_exponents(const ws_endpoint *endpoint, const ws_collective *collective,
                          uint64_t index, uint8_t *exponents) {
    ws_format format = format_of(endpoint, collective);
    for (unsigned block = 0; block < endpoint->config.blocks; block++) {
        uint64_t first = index * collective->chunk_values + block * block_values(collective);
        size_t count = available(collective, first, block_values(collective));
        if (!count)
            exponents[block] = 0;
        else if (is_narrow(collective))
            exponents[block] = ws_narrow_exponent(&format, input_at(collective, first),
                                                  residual_at(collective, first), count);
        else
            exponents[block] = ws_block_exponent(&format, input_at(collective, first), count);
    }
}

/* Lanes have no negative zero, so there a float's sign does not count. */
static uint64_t significant_bits(const ws_collective *collective) {
    if (!collective->lane_bits || ws_is_integer(collective->type)) return UINT64_MAX;
    return collective->type == WS_FLOAT32 ? 0x7fffffff7fffffff : 0x7fff7fff7fff7fff;
}

bool ws_payload_is_zero(const ws_collective *collective, uint64_t index) {
    uint64_t first = index * collective->chunk_values;
    size_t count = available(collective, first, collective->chunk_values);
    return ws_is_zero_under(input_at(collective, first), count * ws_type_bytes(collective->type),
                            significant_bits(collective)) &&
           (!collective->residual ||
            ws_is_zero(residual_at(collective, first), count * sizeof(float)));
}

static bool is_unencoded(const ws_chunk *chunk) {
    return chunk->contribution.header.kind == WS_VALUES && !is_narrow(chunk->collective);
}

static size_t own_bytes(const ws_chunk *chunk) {
    const ws_collective *collective = chunk->collective;
    uint64_t first = chunk->index * collective->chunk_values;
    return available(collective, first, collective->chunk_values) * ws_type_bytes(collective->type);
}

void ws_payload_describe(const ws_endpoint *endpoint, ws_chunk *chunk) {
    const ws_collective *collective = chunk->collective;
    ws_packet *packet = &chunk->contribution;
    if (ws_is_in_lanes(collective) && !collective->is_surveyed)
        ws_payload_exponents(endpoint, collective, chunk->index + endpoint->config.window,
                             packet->header.exponents);

    bool is_summable = ws_is_in_lanes(collective) &&
                       !memchr(chunk->exponents, WS_NON_FINITE, endpoint->config.blocks);
    bool skips_switches = collective->route == WS_AROUND_RING || chunk->role == WS_OWNER_HOLDS;
    packet->header.kind = !is_summable ? WS_VALUES : skips_switches ? WS_PIECE : WS_CONTRIBUTION;
    if (packet->header.kind == WS_CONTRIBUTION && chunk->role == WS_OWNER_KEEPS &&
        !ws_is_routed(endpoint))
        packet->header.flags = WS_FOR_OWNER;
    packet->length = is_unencoded(chunk) ? ws_padded(own_bytes(chunk)) : endpoint->payload_bytes;
}

void ws_payload_fill(ws_endpoint *endpoint, const ws_chunk *chunk, uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    uint64_t first = chunk->index * collective->chunk_values;
    if (is_unencoded(chunk)) {
        size_t bytes = own_bytes(chunk);
        memcpy(payload, input_at(collective, first), bytes);
        memset(payload + bytes, 0, chunk->contribution.length - bytes);
        return;
    }
    ws_format format = format_of(endpoint, collective);
    uint64_t *zeroed = &endpoint->statistics.values_zeroed;
    for (unsigned block = 0; block < endpoint->config.blocks; block++, payload += WS_BLOCK_BYTES) {
        size_t count = available(collective, first, block_values(collective));
        if (!count)
            memset(payload, 0, WS_BLOCK_BYTES);
        else if (is_narrow(collective))
            *zeroed +=
                ws_narrow_encode(&format, payload, input_at(collective, first),
                                 residual_at(collective, first), count, chunk->exponents[block]);
        else
            *zeroed += ws_block_encode(&format, payload, input_at(collective, first), count,
                                       chunk->exponents[block]);
        first += count;
    }
}

/* A small tensor may hold a loss beside a counter, so its values must not share one exponent. */
void ws_payload_reduce_inline(const ws_endpoint *endpoint, const ws_collective *collective,
                              uint8_t *out, const void *const *tensors) {
    ws_format format = format_of(endpoint, collective);
    if (collective->lane_bits)
        ws_blocks_reduce(&format, out, tensors, collective->count, true);
    else
        ws_fold(out, tensors, format.ranks, 0, collective->count, format.type, format.op);
}

void ws_payload_reduce_chunk(ws_endpoint *endpoint, const ws_chunk *chunk, uint8_t *out,
                             const void *const *payloads) {
    const ws_collective *collective = chunk->collective;
    ws_format format = format_of(endpoint, collective);
    /* Padding is zero on every rank, so it may be reduced with the rest. */
    size_t count = chunk->contribution.length / ws_type_bytes(collective->type);
    if (is_narrow(collective))
        for (unsigned block = 0; block < endpoint->config.blocks; block++)
            ws_narrow_reduce(&format, out, payloads, block * WS_BLOCK_BYTES,
                             chunk->exponents[block]);
    else if (collective->lane_bits)
        endpoint->statistics.values_zeroed +=
            ws_blocks_reduce(&format, out, payloads, count, false);
    else
        ws_fold(out, payloads, format.ranks, 0, count, format.type, format.op);
}

/* Floats' sums and products depend on the grouping. Their extremes depend only on the order, which
 * decides between two zeros or two NaNs. */
bool ws_payload_goes_by_domains(const ws_endpoint *endpoint, const ws_chunk *chunk) {
    const ws_collective *collective = chunk->collective;
    const ws_domains *domains = &endpoint->domains;
    bool is_extreme = collective->op == WS_MIN || collective->op == WS_MAX;
    return domains->count > 1 && domains->turns > 1 && !chunk->is_handshake &&
           !collective->lane_bits &&
           (ws_is_integer(collective->type) || (is_extreme && domains->are_in_order));
}

void ws_payload_reduce_some(const ws_endpoint *endpoint, const ws_chunk *chunk, uint8_t *out,
                            const void *const *payloads, unsigned count, bool is_last) {
    ws_type type = chunk->collective->type;
    ws_operator op = chunk->collective->op;
    size_t elements = chunk->contribution.length / ws_type_bytes(type);
    ws_fold(out, payloads, count, 0, elements, type, op == WS_AVG ? WS_SUM : op);
    if (is_last && op == WS_AVG) ws_divide(out, elements, type, endpoint->config.size);
}

/* The bytes that this rank keeps of `count` elements from `first`. They begin at element `from`. */
static size_t kept_bytes(const ws_collective *collective, uint64_t first, size_t count,
                         uint64_t *from) {
    uint64_t to = ws_smaller(first + count, collective->first_kept + collective->kept);
    *from = first > collective->first_kept ? first : collective->first_kept;
    return *from < to ? (to - *from) * ws_type_bytes(collective->type) : 0;
}

void ws_payload_keep(const ws_collective *collective, const void *values, uint64_t first,
                     size_t count) {
    uint64_t from;
    size_t bytes = kept_bytes(collective, first, count, &from);
    if (bytes)
        memcpy(output_at(collective, from),
               (const uint8_t *)values + (from - first) * ws_type_bytes(collective->type), bytes);
}

/* Pages that were never written stay so, and take no memory. */
void ws_payload_deliver_zeros(const ws_collective *collective, uint64_t index) {
    uint64_t first = index * collective->chunk_values, from;
    size_t count = available(collective, first, collective->chunk_values);
    size_t bytes = kept_bytes(collective, first, count, &from);
    if (bytes && !ws_is_zero(output_at(collective, from), bytes))
        memset(output_at(collective, from), 0, bytes);
}

void ws_payload_deliver(const ws_endpoint *endpoint, const ws_chunk *chunk,
                        const uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    uint64_t first = chunk->index * collective->chunk_values, from;
    if (!kept_bytes(collective, first, collective->chunk_values, &from)) return;
    if (is_unencoded(chunk)) {
        ws_payload_keep(collective, payload, first,
                        available(collective, first, collective->chunk_values));
        return;
    }
    ws_format format = format_of(endpoint, collective);
    for (unsigned block = 0; block < endpoint->config.blocks; block++, payload += WS_BLOCK_BYTES) {
        _Alignas(64) uint8_t scratch[WS_MOST_NARROW_VALUES * sizeof(float)];
        size_t count = available(collective, first, block_values(collective));
        bool is_all_kept = count && first >= collective->first_kept &&
                           first + count <= collective->first_kept + collective->kept;
        uint8_t *values = is_all_kept ? output_at(collective, first) : scratch;
        (is_narrow(collective) ? ws_narrow_decode : ws_block_decode)(
            &format, values, payload, count, chunk->exponents[block]);
        if (!is_all_kept) ws_payload_keep(collective, values, first, count);
        first += count;
    }
}

bool ws_payload_find_exponents(const ws_collective *collective) {
    ws_format format = {collective->type, collective->op, 0, collective->lane_bits};
    for (uint64_t first = 0; first < collective->count; first += WS_BLOCK_VALUES) {
        size_t count = available(collective, first, WS_BLOCK_VALUES);
        uint8_t exponent = ws_block_exponent(&format, input_at(collective, first), count);
        if (exponent == WS_NON_FINITE) return false;
        collective->exponents[first / WS_BLOCK_VALUES] = exponent;
    }
    return true;
}

void ws_payload_leave_to_plan(const ws_endpoint *endpoint, ws_collective *collective) {
    collective->input = collective->output = collective->exponents;
    collective->count = collective->kept = (collective->count - 1) / WS_BLOCK_VALUES + 1;
    collective->first_kept = collective->lane_bits = 0;
    collective->type = WS_UINT8;
    collective->op = WS_MAX;
    collective->chunk_values = endpoint->payload_bytes;
    collective->chunks = (collective->count - 1) / collective->chunk_values + 1;
}

void ws_payload_leave_raw(const ws_endpoint *endpoint, ws_collective *collective) {
    collective->is_raw = true;
    ws_payload_cut(endpoint, collective);
}
