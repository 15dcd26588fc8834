#include "reduce/handshake.h"

#include "codec/fold.h"
#include "reduce/payload.h"
#include "reduce/survey.h"

/* Offsets in the payload, which begins with the signature. */
#define BODY (WS_BLOCK_BYTES - WS_INLINE_BYTES)
#define ROUTE WS_SIGNATURE_BYTES
#define DISAGREED (ROUTE + 1)
/* From here to the offer, the reply has the bits that every rank set. A rank of an earlier release
 * leaves zero those that it does not know. */
#define RAW (DISAGREED + 1)
#define FEATURES (RAW + 1)
#define ZERO_SAMPLE (FEATURES + 1)
#define OFFER (BODY - 8)

enum { OMITS_ZEROS = 1, SCATTERS = 2 }; /* The bits of FEATURES. */

/* After a disagreement the reply has a table of the different signatures, and then each rank's row
 * in it. A large job has room for only half a byte a rank. */
static unsigned table_rows(unsigned size) { return size <= 256 ? 64 : 15; }
static unsigned row_bits(unsigned size) { return size <= 256 ? 8 : 4; }
static size_t rows_offset(unsigned size) { return BODY + table_rows(size) * WS_SIGNATURE_BYTES; }

static size_t disagreement_bytes(unsigned size) {
    return ws_padded(rows_offset(size) + (size * row_bits(size) + 7) / 8);
}

static uint64_t leading_chunks(const ws_endpoint *endpoint, const ws_collective *collective) {
    return collective->lane_bits ? ws_smaller(collective->chunks, endpoint->config.window) : 0;
}

/* Each leading chunk's exponents, and on a routed network the choice of who sums it. */
static unsigned bytes_for_each(const ws_endpoint *endpoint) {
    return endpoint->config.blocks + ws_is_routed(endpoint);
}

static size_t body_bytes(const ws_endpoint *endpoint, const ws_collective *collective) {
    if (!collective->chunks) return collective->count * ws_type_bytes(collective->type);
    return leading_chunks(endpoint, collective) * bytes_for_each(endpoint);
}

static size_t handshake_bytes(const ws_endpoint *endpoint, const ws_collective *collective) {
    return ws_padded(BODY + body_bytes(endpoint, collective));
}

void ws_handshake_fill(const ws_endpoint *endpoint, ws_balancer *balancer, ws_chunk *chunk,
                       uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    chunk->contribution.header.kind = WS_VALUES;
    chunk->contribution.length = handshake_bytes(endpoint, collective);
    memset(payload, 0, chunk->contribution.length);
    memcpy(payload, collective->signature, WS_SIGNATURE_BYTES);
    payload[ROUTE] = collective->route;
    payload[RAW] = collective->votes_raw;
    payload[FEATURES] = OMITS_ZEROS | (collective->part_ends ? SCATTERS : 0);
    ws_store_u32(payload + ZERO_SAMPLE, ws_survey_sample(collective));
    ws_store_u64(payload + OFFER, collective->offer);
    if (!collective->chunks && collective->count)
        memcpy(payload + BODY, collective->input, body_bytes(endpoint, collective));
    for (uint64_t index = 0; index < leading_chunks(endpoint, collective); index++) {
        uint8_t *exponents = payload + BODY + index * bytes_for_each(endpoint);
        uint64_t sequence = chunk->contribution.header.sequence + 1 + index;
        ws_payload_exponents(endpoint, collective, index, exponents);
        if (ws_is_routed(endpoint)) exponents[WS_CHOICE] = ws_balancer_choose(balancer, sequence);
    }
}

static size_t describe_disagreement(unsigned size, const ws_packet *handshakes, uint8_t *reply) {
    unsigned used = 0;
    memset(reply, 0, disagreement_bytes(size));
    reply[DISAGREED] = true;
    for (unsigned rank = 0; rank < size; rank++) {
        uint8_t signature[WS_SIGNATURE_BYTES] = {0};
        memcpy(signature, handshakes[rank].payload,
               ws_smaller(handshakes[rank].length, sizeof signature));
        unsigned row = 0;
        uint8_t *table = reply + BODY;
        while (row < used && memcmp(table + row * sizeof signature, signature, sizeof signature))
            row++;
        if (row == used && used < table_rows(size))
            memcpy(table + used++ * sizeof signature, signature, sizeof signature);
        unsigned bit = rank * row_bits(size);
        reply[rows_offset(size) + bit / 8] |= row << bit % 8;
    }
    return disagreement_bytes(size);
}

size_t ws_handshake_reply(const ws_endpoint *endpoint, const ws_collective *collective,
                          const ws_packet *handshakes, uint8_t *reply) {
    unsigned size = endpoint->config.size;
    size_t length = handshake_bytes(endpoint, collective);
    const void *bodies[size];
    memset(reply, 0, length);
    memset(reply + RAW, UINT8_MAX, OFFER - RAW);
    ws_store_u64(reply + OFFER, collective->offer);
    for (unsigned rank = 0; rank < size; rank++) {
        const uint8_t *handshake = handshakes[rank].payload;
        if (handshakes[rank].length != length ||
            memcmp(handshake, collective->signature, WS_SIGNATURE_BYTES))
            return describe_disagreement(size, handshakes, reply);
        bodies[rank] = handshake + BODY;
        if (handshake[ROUTE] > reply[ROUTE]) reply[ROUTE] = handshake[ROUTE];
        for (unsigned at = RAW; at < OFFER; at++) reply[at] &= handshake[at];
        if (ws_load_u64(handshake + OFFER) != collective->offer) ws_store_u64(reply + OFFER, 0);
    }
    if (collective->chunks)
        ws_fold(reply + BODY, bodies, size, 0, body_bytes(endpoint, collective), WS_UINT8, WS_MAX);
    else
        ws_payload_reduce_inline(endpoint, collective, reply + BODY, bodies);
    return length;
}

static bool accept_disagreement(ws_endpoint *endpoint, ws_collective *collective,
                                const ws_packet *reply) {
    unsigned size = endpoint->config.size;
    if (reply->length != disagreement_bytes(size)) return false;
    collective->signatures = ws_allocate(endpoint, size * WS_SIGNATURE_BYTES);
    if (!collective->signatures) return false;
    for (unsigned rank = 0; rank < size; rank++) {
        unsigned bit = rank * row_bits(size), mask = (1u << row_bits(size)) - 1;
        unsigned row = reply->payload[rows_offset(size) + bit / 8] >> bit % 8 & mask;
        if (row < table_rows(size))
            memcpy(collective->signatures + rank * WS_SIGNATURE_BYTES,
                   reply->payload + BODY + row * WS_SIGNATURE_BYTES, WS_SIGNATURE_BYTES);
    }
    return true;
}

bool ws_handshake_accept(ws_window *window, ws_collective *collective, const ws_packet *reply) {
    ws_endpoint *endpoint = window->endpoint;
    if (reply->length < BODY) return false;
    if (reply->payload[DISAGREED]) return accept_disagreement(endpoint, collective, reply);
    if (reply->length != handshake_bytes(endpoint, collective)) return false;
    const uint8_t *body = reply->payload + BODY;
    unsigned each = bytes_for_each(endpoint);
    bool is_raw = reply->payload[RAW] && collective->lane_bits == 32;
    /* Like the ring's, raw values need no slots. */
    collective->route = reply->payload[ROUTE] || is_raw ? WS_AROUND_RING : WS_THROUGH_SWITCHES;
    if (!collective->chunks) ws_payload_keep(collective, body, 0, collective->count);
    for (uint64_t index = 0; index < leading_chunks(endpoint, collective); index++)
        memcpy(ws_agreed_exponents(window, reply->header.sequence + 1 + index), body + index * each,
               each);
    uint32_t zeros = ws_load_u32(reply->payload + ZERO_SAMPLE);
    collective->planned = collective->offer && !ws_survey_beats_plans(zeros) &&
                          ws_load_u64(reply->payload + OFFER) == collective->offer;
    endpoint->statistics.collectives_planned += collective->planned;
    if (collective->planned && collective->exponents)
        ws_payload_leave_to_plan(endpoint, collective);
    else if (is_raw)
        ws_payload_leave_raw(endpoint, collective);
    endpoint->omits_zeros |= reply->payload[FEATURES] & OMITS_ZEROS;
    if (!(reply->payload[FEATURES] & SCATTERS) || endpoint->domains.count == 1)
        collective->part_ends = NULL;
    collective->is_surveyed = !collective->planned && ws_survey_pays(endpoint, collective, zeros);
    return true;
}
