/* A collective's first chunk. Each rank sends its signature, its vote for a route, its offer of a
 * plan and a body; the owner answers with a verdict. The body is the whole tensor where that fits,
 * and otherwise the exponents of the first window of chunks. */
#include "fold.h"
#include "state.h"

#define BODY (WS_BLOCK_BYTES - WS_INLINE_BYTES)
#define ROUTE WS_SIGNATURE_BYTES
#define DISAGREED (ROUTE + 1)
#define OFFER (BODY - 8)

/* A verdict of disagreement has a table of the different signatures, and each rank's row in it. */
#define TABLE_ROWS 64
#define ROWS (BODY + TABLE_ROWS * WS_SIGNATURE_BYTES)

static uint64_t leading_chunks(const ws_engine *engine, const ws_collective *collective) {
    return collective->in_lanes ? ws_smaller(collective->chunks, engine->config.window) : 0;
}

static size_t body_bytes(const ws_engine *engine, const ws_collective *collective) {
    if (!collective->chunks) return collective->count * ws_type_bytes(collective->type);
    return leading_chunks(engine, collective) * engine->config.blocks;
}

static size_t opening_bytes(const ws_engine *engine, const ws_collective *collective) {
    return ws_padded(BODY + body_bytes(engine, collective));
}

void ws_opening_fill(const ws_engine *engine, ws_chunk *chunk, uint8_t *payload) {
    const ws_collective *collective = chunk->collective;
    chunk->contribution.header.kind = WS_VALUES;
    chunk->contribution.length = opening_bytes(engine, collective);
    memset(payload, 0, chunk->contribution.length);
    memcpy(payload, collective->signature, WS_SIGNATURE_BYTES);
    payload[ROUTE] = collective->route;
    ws_store_u64(payload + OFFER, collective->offer);
    if (!collective->chunks && collective->count)
        memcpy(payload + BODY, collective->input, body_bytes(engine, collective));
    for (uint64_t index = 0; index < leading_chunks(engine, collective); index++)
        ws_payload_exponents(engine, collective, index,
                             payload + BODY + index * engine->config.blocks);
}

static size_t describe_disagreement(unsigned size, const ws_packet *openings, uint8_t *verdict) {
    unsigned used = 0;
    memset(verdict, 0, ws_padded(ROWS + size));
    verdict[DISAGREED] = true;
    for (unsigned rank = 0; rank < size; rank++) {
        uint8_t signature[WS_SIGNATURE_BYTES] = {0};
        memcpy(signature, openings[rank].payload,
               ws_smaller(openings[rank].length, sizeof signature));
        unsigned row = 0;
        uint8_t *table = verdict + BODY;
        while (row < used && memcmp(table + row * sizeof signature, signature, sizeof signature))
            row++;
        if (row == used && used < TABLE_ROWS)
            memcpy(table + used++ * sizeof signature, signature, sizeof signature);
        verdict[ROWS + rank] = row;
    }
    return ws_padded(ROWS + size);
}

size_t ws_opening_judge(const ws_engine *engine, const ws_collective *collective,
                        const ws_packet *openings, uint8_t *verdict) {
    unsigned size = engine->config.size;
    size_t length = opening_bytes(engine, collective);
    const void *bodies[WS_MAX_RANKS];
    memset(verdict, 0, length);
    ws_store_u64(verdict + OFFER, collective->offer);
    for (unsigned rank = 0; rank < size; rank++) {
        const uint8_t *opening = openings[rank].payload;
        if (openings[rank].length != length ||
            memcmp(opening, collective->signature, WS_SIGNATURE_BYTES))
            return describe_disagreement(size, openings, verdict);
        bodies[rank] = opening + BODY;
        if (opening[ROUTE] > verdict[ROUTE]) verdict[ROUTE] = opening[ROUTE];
        if (ws_load_u64(opening + OFFER) != collective->offer) ws_store_u64(verdict + OFFER, 0);
    }
    if (collective->chunks)
        ws_fold(verdict + BODY, bodies, size, 0, body_bytes(engine, collective), WS_UINT8, WS_MAX);
    else
        ws_payload_reduce_inline(engine, collective, verdict + BODY, bodies);
    return length;
}

static bool accept_disagreement(ws_engine *engine, ws_collective *collective,
                                const ws_packet *verdict) {
    unsigned size = engine->config.size;
    if (verdict->length != ws_padded(ROWS + size)) return false;
    collective->signatures = ws_allocate(engine, size * WS_SIGNATURE_BYTES);
    if (!collective->signatures) return false;
    for (unsigned rank = 0; rank < size; rank++) {
        unsigned row = verdict->payload[ROWS + rank];
        if (row < TABLE_ROWS)
            memcpy(collective->signatures + rank * WS_SIGNATURE_BYTES,
                   verdict->payload + BODY + row * WS_SIGNATURE_BYTES, WS_SIGNATURE_BYTES);
    }
    return true;
}

bool ws_opening_accept(ws_engine *engine, ws_collective *collective, const ws_packet *verdict) {
    if (verdict->length < BODY) return false;
    if (verdict->payload[DISAGREED]) return accept_disagreement(engine, collective, verdict);
    if (verdict->length != opening_bytes(engine, collective)) return false;
    const uint8_t *body = verdict->payload + BODY;
    unsigned blocks = engine->config.blocks;
    collective->route = verdict->payload[ROUTE] ? WS_AROUND_RING : WS_THROUGH_SWITCHES;
    if (!collective->chunks) ws_payload_keep(collective, body, 0, collective->count);
    for (uint64_t index = 0; index < leading_chunks(engine, collective); index++)
        memcpy(ws_lane_exponents(engine, verdict->header.sequence + 1 + index),
               body + index * blocks, blocks);
    if (collective->offer && ws_load_u64(verdict->payload + OFFER) == collective->offer)
        ws_plan_agreed(engine, collective);
    return true;
}
