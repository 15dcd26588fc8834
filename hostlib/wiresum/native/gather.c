/* Merges what ranks send here: all the pieces of a chunk that this rank owns, or the sum so far of
 * a chunk that is going around the ring. An owner also keeps its results for ranks that ask. */
#include "state.h"

struct ws_gathering {
    uint64_t sequence;
    /* Repair resends single ranks that pieces may already hold, so the two are summed apart. */
    ws_packet pieces, repairs;
    ws_packet *values;       /* One for each rank. */
    ws_header values_header; /* Their headers, merged. */
    ws_packet result;
    ws_time collect_at;
};

static bool copy_packet(ws_engine *engine, ws_packet *copy, const ws_packet *packet) {
    uint8_t *payload = ws_allocate(engine, packet->length);
    if (!payload) return false;
    memcpy(payload, packet->payload, packet->length);
    *copy = (ws_packet){packet->header, payload, packet->length};
    return true;
}

static void release(const ws_engine *engine, ws_gathering *gathering) {
    for (unsigned rank = 0; gathering->values && rank < engine->config.size; rank++)
        free((void *)gathering->values[rank].payload);
    free(gathering->values);
    free((void *)gathering->pieces.payload);
    free((void *)gathering->repairs.payload);
    free((void *)gathering->result.payload);
    *gathering = (ws_gathering){.sequence = gathering->sequence};
}

bool ws_gather_init(ws_engine *engine) {
    engine->gatherings = calloc(2 * engine->config.window, sizeof *engine->gatherings);
    return engine->gatherings;
}

void ws_gather_free(ws_engine *engine) {
    for (unsigned i = 0; engine->gatherings && i < 2 * engine->config.window; i++)
        release(engine, &engine->gatherings[i]);
    free(engine->gatherings);
}

static ws_gathering *find(const ws_engine *engine, uint64_t sequence) {
    ws_gathering *gathering = &engine->gatherings[ws_place(engine, sequence)];
    return gathering->sequence == sequence ? gathering : NULL;
}

static void forget(const ws_engine *engine, uint64_t sequence) {
    ws_gathering *gathering = find(engine, sequence);
    if (gathering) release(engine, gathering);
}

/* That a chunk exists proves that no rank still needs the one two windows before it. */
static ws_gathering *claim(const ws_engine *engine, uint64_t sequence) {
    ws_gathering *gathering = &engine->gatherings[ws_place(engine, sequence)];
    if (gathering->sequence != sequence) {
        release(engine, gathering);
        gathering->sequence = sequence;
    }
    return gathering;
}

static void merge_headers(ws_header *sum, const ws_header *header) {
    ws_ranks_join(&sum->ranks, &header->ranks);
    sum->check += header->check;
    sum->flags |= header->flags & (WS_CONGESTED | WS_REPAIR);
    for (int block = 0; block < WS_MAX_BLOCKS; block++)
        if (header->exponents[block] > sum->exponents[block])
            sum->exponents[block] = header->exponents[block];
}

static void publish(ws_engine *engine, ws_packet result) {
    result.header.kind = WS_RESULT;
    result.header.flags &= WS_CONGESTED | WS_REPAIR;
    ws_transmit(engine, &result, WS_ALL_PEERS, 0);
    ws_stream_result(engine, &result);
}

/* The ring starts at the rank after the owner and ends at the owner. */
static bool completes_ring_prefix(const ws_engine *engine, const ws_header *sum) {
    unsigned size = engine->config.size, rank = engine->config.rank;
    unsigned ranks_so_far = (rank + size - ws_owner(engine, sum->sequence)) % size;
    return ws_ranks_has(&sum->ranks, rank) && ws_ranks_count(&sum->ranks) == ranks_so_far;
}

static void add_sum(ws_engine *engine, ws_packet *sum, const ws_packet *packet) {
    if (packet->length != engine->payload_bytes) return;
    if (!sum->payload) {
        if (!copy_packet(engine, sum, packet)) return;
    } else {
        if (ws_ranks_common(&sum->header.ranks, &packet->header.ranks)) return;
        merge_headers(&sum->header, &packet->header);
        ws_lanes_add((uint8_t *)sum->payload, packet->payload, packet->length);
    }
    if (ws_ranks_count(&sum->header.ranks) == engine->config.size)
        publish(engine, *sum);
    else if (completes_ring_prefix(engine, &sum->header))
        ws_transmit(engine, sum, (engine->config.rank + 1) % engine->config.size, 0);
}

static void reduce_values(ws_engine *engine, ws_gathering *gathering) {
    const ws_chunk *chunk = ws_chunk_at(engine, gathering->sequence);
    const ws_collective *collective = chunk->collective;
    _Alignas(32) uint8_t payload[WS_MAX_PAYLOAD];
    ws_packet result = {gathering->values_header, payload, chunk->contribution.length};
    result.header.kind = WS_RESULT;
    result.header.sequence = gathering->sequence;
    if (chunk->is_opening) {
        result.length = ws_opening_judge(engine, collective, gathering->values, payload);
    } else {
        const void *values[WS_MAX_RANKS];
        for (unsigned rank = 0; rank < engine->config.size; rank++) {
            if (gathering->values[rank].length != result.length) return;
            values[rank] = gathering->values[rank].payload;
        }
        ws_payload_reduce_chunk(engine, chunk, payload, values);
    }
    ws_seal(engine, &result);
    publish(engine, result);
}

static void add_values(ws_engine *engine, ws_gathering *gathering, const ws_packet *packet) {
    unsigned size = engine->config.size, rank = 0;
    if (ws_ranks_count(&packet->header.ranks) != 1) return;
    while (!ws_ranks_has(&packet->header.ranks, rank)) rank++;
    if (!gathering->values) gathering->values = ws_allocate(engine, size * sizeof(ws_packet));
    if (!gathering->values || gathering->values[rank].payload) return;
    if (!copy_packet(engine, &gathering->values[rank], packet)) return;
    merge_headers(&gathering->values_header, &packet->header);
    if (ws_ranks_count(&gathering->values_header.ranks) == size) reduce_values(engine, gathering);
}

void ws_gather_add(ws_engine *engine, const ws_packet *packet) {
    const ws_header *header = &packet->header;
    uint64_t sequence = header->sequence, next = engine->stream.next;
    unsigned ranks = ws_ranks_count(&header->ranks);
    bool is_ring = header->kind == WS_PIECE && !(header->flags & WS_REPAIR);
    if (ws_has_result(engine, sequence)) return;
    if (sequence >= next + engine->config.window || !ranks ||
        ws_ranks_common(&header->ranks, &engine->everyone) != ranks ||
        (sequence >= next && ws_ranks_has(&header->ranks, engine->config.rank)) ||
        (!is_ring && ws_owner(engine, sequence) != engine->config.rank)) {
        engine->statistics.packets_foreign++;
        return;
    }
    ws_gathering *gathering = claim(engine, sequence);
    if (header->kind == WS_VALUES)
        add_values(engine, gathering, packet);
    else
        add_sum(engine, header->flags & WS_REPAIR ? &gathering->repairs : &gathering->pieces,
                packet);
}

void ws_gather_finish(ws_engine *engine, const ws_packet *result) {
    uint64_t sequence = result->header.sequence, earlier = sequence - engine->config.window;
    ws_packet kept = {0};
    /* `result` may lie in the gathering, so it is copied before that is released. */
    bool owns = ws_owner(engine, sequence) == engine->config.rank;
    bool keeps = owns && copy_packet(engine, &kept, result);
    /* Most chunks have no gathering here, and looking for one would miss the cache. */
    if (owns || ws_chunk_at(engine, sequence)->contribution.header.kind == WS_PIECE)
        forget(engine, sequence);
    if (keeps) claim(engine, sequence)->result = kept;
    if (ws_owner(engine, earlier) == engine->config.rank) forget(engine, earlier);
}

void ws_gather_answer(ws_engine *engine, uint64_t sequence, unsigned asker) {
    /* A chunk that the owner has not reached is not lost: silence means "not yet". */
    if (ws_owner(engine, sequence) != engine->config.rank || sequence >= engine->stream.next)
        return;
    if (ws_has_result(engine, sequence)) {
        ws_gathering *gathering = find(engine, sequence);
        if (!gathering || !gathering->result.payload) return;
        gathering->result.header.flags &= WS_BY_SWITCH;
        ws_transmit(engine, &gathering->result, asker, WS_REPAIR);
        engine->statistics.repairs_from_cache++;
        engine->statistics.retransmits++;
        return;
    }
    ws_gathering *gathering = claim(engine, sequence);
    if (engine->now < gathering->collect_at) return;
    gathering->collect_at = engine->now + ws_patience(&engine->stream.roundtrip);
    engine->statistics.repairs_collected++;
    ws_ranks held =
        gathering->values ? gathering->values_header.ranks : gathering->repairs.header.ranks;
    for (unsigned rank = 0; rank < engine->config.size; rank++)
        if (rank != engine->config.rank && !ws_ranks_has(&held, rank))
            ws_signal(engine, WS_COLLECT, sequence, rank);
    if (!ws_ranks_has(&held, engine->config.rank)) ws_repair_supply(engine, sequence);
}
