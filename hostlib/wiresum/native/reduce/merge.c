#include "reduce/merge.h"

#include "codec/lanes.h"
#include "reduce/handshake.h"
#include "reduce/payload.h"

/* What has come here for one chunk. */
struct ws_merge {
    uint64_t sequence;
    bool is_open;
    /* Repair resends single domains that pieces may already hold, so the two are summed apart. */
    ws_packet pieces, repairs;
    ws_packet *values;       /* One for each rank. */
    ws_header values_header; /* Their headers, merged. */
    unsigned values_held;
    ws_time collect_at; /* Until then, another request starts no new collection. */
};

static bool copy_packet(ws_endpoint *endpoint, ws_packet *copy, const ws_packet *packet) {
    uint8_t *payload = ws_allocate(endpoint, packet->length);
    if (!payload) return false;
    memcpy(payload, packet->payload, packet->length);
    *copy = (ws_packet){packet->header, payload, packet->length, packet->has_check};
    return true;
}

static void release(ws_merger *merger, ws_merge *merge) {
    if (!merge->is_open) return;
    merger->open--;
    for (unsigned rank = 0; merge->values && rank < merger->endpoint->config.size; rank++)
        free((void *)merge->values[rank].payload);
    free(merge->values);
    free((void *)merge->pieces.payload);
    free((void *)merge->repairs.payload);
    *merge = (ws_merge){0};
}

bool ws_merger_init(ws_merger *merger, const ws_window *window) {
    merger->endpoint = window->endpoint;
    merger->window = window;
    merger->merges = calloc(2 * window->loss.span, sizeof *merger->merges);
    merger->cache = calloc(window->loss.span, sizeof *merger->cache);
    merger->cached_payloads = ws_datagrams_new(window);
    return merger->merges && merger->cache && merger->cached_payloads;
}

void ws_merger_free(ws_merger *merger) {
    for (unsigned i = 0; merger->open; i++) release(merger, &merger->merges[i]);
    free(merger->merges);
    free(merger->cache);
    ws_datagrams_free(merger->window, merger->cached_payloads);
}

/* Only chunks without a result have a merge, and those lie within two windows. */
static ws_merge *claim(ws_merger *merger, uint64_t sequence) {
    ws_merge *merge = &merger->merges[ws_place(merger->window, sequence)];
    merger->open += !merge->is_open;
    merge->is_open = true;
    merge->sequence = sequence;
    return merge;
}

static bool owns(const ws_merger *merger, uint64_t sequence) {
    return ws_owner(merger->endpoint, sequence) == merger->endpoint->config.rank;
}

static void merge_headers(ws_header *sum, const ws_header *header) {
    ws_bitmap_join(&sum->domains, &header->domains);
    sum->check += header->check;
    sum->flags |= header->flags & (WS_CONGESTED | WS_REPAIR);
    ws_merge_exponents(sum, header);
}

static const ws_packet *publish(ws_merger *merger, const ws_packet *sum) {
    merger->result = *sum;
    merger->result.header.kind = WS_RESULT;
    merger->result.header.flags &= WS_CONGESTED | WS_REPAIR;
    ws_transmit(merger->endpoint, &merger->result, WS_ALL_PEERS, 0);
    return &merger->result;
}

/* The ring starts at the domain after the owner's and ends at the owner's. */
static bool completes_ring_prefix(const ws_domains *domains, const ws_header *sum) {
    unsigned count = domains->count, own = domains->own.domain;
    unsigned so_far = (own + count - sum->sequence % count) % count;
    return ws_bitmap_has(&sum->domains, own) && ws_bitmap_count(&sum->domains) == so_far;
}

static const ws_packet *add_sum(ws_merger *merger, ws_packet *sum, const ws_packet *packet) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_domains *domains = &endpoint->domains;
    if (!sum->payload) {
        if (!copy_packet(endpoint, sum, packet)) return NULL;
    } else {
        if (ws_bitmap_common(&sum->header.domains, &packet->header.domains)) return NULL;
        merge_headers(&sum->header, &packet->header);
        ws_lanes_add((uint8_t *)sum->payload, packet->payload, packet->length);
    }
    if (ws_bitmap_count(&sum->header.domains) == domains->count) return publish(merger, sum);
    if (completes_ring_prefix(domains, &sum->header)) {
        unsigned next = (domains->own.domain + 1) % domains->count;
        ws_transmit(endpoint, sum, ws_leader(domains, next, sum->header.sequence), 0);
    }
    return NULL;
}

static const ws_packet *reduce_values(ws_merger *merger, const ws_merge *merge) {
    const ws_endpoint *endpoint = merger->endpoint;
    const ws_chunk *chunk = ws_chunk_at(merger->window, merge->sequence);
    uint8_t *payload = merger->reduced;
    ws_packet result = {merge->values_header, payload, chunk->contribution.length, false};
    result.header.kind = WS_RESULT;
    result.header.sequence = merge->sequence;
    if (chunk->is_handshake) {
        result.length = ws_handshake_reply(endpoint, chunk->collective, merge->values, payload);
        /* Every rank does the same, unless one has lost a handshake and has had to ask. */
        if (ws_handshake_is_multicast(endpoint) && !(result.header.flags & WS_REPAIR)) {
            merger->result = result;
            return &merger->result;
        }
    } else {
        const void *values[WS_MAX_RANKS];
        for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
            if (merge->values[rank].length != result.length) return NULL;
            values[rank] = merge->values[rank].payload;
        }
        ws_payload_reduce_chunk(endpoint, chunk, payload, values);
    }
    return publish(merger, &result);
}

static const ws_packet *add_values(ws_merger *merger, ws_merge *merge, const ws_packet *packet) {
    unsigned size = merger->endpoint->config.size, rank = packet->header.source;
    if (!merge->values) merge->values = ws_allocate(merger->endpoint, size * sizeof(ws_packet));
    if (!merge->values || merge->values[rank].payload) return NULL;
    if (!copy_packet(merger->endpoint, &merge->values[rank], packet)) return NULL;
    merge_headers(&merge->values_header, &packet->header);
    return ++merge->values_held == size ? reduce_values(merger, merge) : NULL;
}

const ws_packet *ws_merger_add(ws_merger *merger, const ws_packet *packet) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_header *header = &packet->header;
    uint64_t sequence = header->sequence, next = merger->window->loss.next;
    const ws_domains *domains = &endpoint->domains;
    unsigned held = ws_bitmap_count(&header->domains);
    bool holds_ours =
        header->kind != WS_VALUES && ws_bitmap_has(&header->domains, domains->own.domain);
    bool is_ring = header->kind == WS_PIECE && !(header->flags & WS_REPAIR);
    bool is_for_all = header->kind == WS_VALUES && ws_handshake_is_multicast(endpoint);
    if (ws_is_answered(&merger->window->loss, sequence)) return NULL;
    if (sequence >= next + endpoint->config.window || !held ||
        ws_bitmap_common(&header->domains, &domains->all) != held ||
        (sequence >= next && holds_ours) || (!is_ring && !is_for_all && !owns(merger, sequence))) {
        endpoint->statistics.packets_foreign++;
        return NULL;
    }
    if (header->kind == WS_VALUES) return add_values(merger, claim(merger, sequence), packet);
    if (packet->length != endpoint->payload_bytes) return NULL;
    if (domains->count == 1) return publish(merger, packet);
    ws_merge *merge = claim(merger, sequence);
    return add_sum(merger, header->flags & WS_REPAIR ? &merge->repairs : &merge->pieces, packet);
}

void ws_merger_finish(ws_merger *merger, const ws_packet *result, bool stays) {
    const ws_window *window = merger->window;
    uint64_t sequence = result->header.sequence, position = sequence & (window->loss.span - 1);
    if (owns(merger, sequence)) {
        uint8_t *copy = ws_payload_in(window, merger->cached_payloads, position);
        merger->cache[position] = *result;
        if (!stays) merger->cache[position].payload = memcpy(copy, result->payload, result->length);
    }
    /* Last, since the result's payload may lie in the merge. */
    if (merger->open) release(merger, &merger->merges[ws_place(window, sequence)]);
}

/* These two ask for what the owner lacks, and return whether it lacks its own part. */
static bool collect_values(ws_endpoint *endpoint, const ws_merge *merge) {
    for (unsigned rank = 0; rank < endpoint->config.size; rank++)
        if (rank != endpoint->config.rank && !(merge->values && merge->values[rank].payload))
            ws_request(endpoint, WS_COLLECT, merge->sequence, rank);
    return !(merge->values && merge->values[endpoint->config.rank].payload);
}

static bool collect_sums(ws_endpoint *endpoint, const ws_merge *merge) {
    const ws_domains *domains = &endpoint->domains;
    const ws_bitmap *held = &merge->repairs.header.domains;
    for (unsigned domain = 0; domain < domains->count; domain++)
        if (domain != domains->own.domain && !ws_bitmap_has(held, domain))
            ws_request(endpoint, WS_COLLECT, merge->sequence,
                       ws_leader(domains, domain, merge->sequence));
    return !ws_bitmap_has(held, domains->own.domain);
}

bool ws_merger_answer(ws_merger *merger, uint64_t sequence, unsigned asker) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_loss_timer *loss = &merger->window->loss;
    /* A chunk that the owner has not reached is not lost, so it needs no answer. */
    if (!owns(merger, sequence) || sequence >= loss->next) return false;
    if (ws_is_answered(loss, sequence)) {
        ws_packet *result = &merger->cache[sequence & (loss->span - 1)];
        if (!result->payload || result->header.sequence != sequence) return false;
        result->header.flags &= WS_BY_SWITCH;
        ws_transmit(endpoint, result, asker, WS_REPAIR);
        endpoint->statistics.repairs_from_cache++;
        endpoint->statistics.retransmits++;
        return false;
    }
    ws_merge *merge = claim(merger, sequence);
    if (endpoint->now < merge->collect_at) return false;
    merge->collect_at = endpoint->now + ws_loss_delay(&loss->rtt);
    endpoint->statistics.repairs_collected++;
    bool is_values = ws_chunk_at(merger->window, sequence)->contribution.header.kind == WS_VALUES;
    return (is_values ? collect_values : collect_sums)(endpoint, merge);
}
