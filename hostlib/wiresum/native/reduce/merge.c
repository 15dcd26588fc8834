#include "reduce/merge.h"

#include "codec/lanes.h"
#include "reduce/handshake.h"
#include "reduce/payload.h"

/* Packets that are kept until all have come, since they must be reduced in order. */
typedef struct {
    ws_packet *packets;
    unsigned size, held;
    ws_header header; /* Theirs, merged. */
} gathering;

/* What has come here for one chunk. */
struct ws_merge {
    uint64_t sequence;
    bool is_open;
    /* Repair resends single domains that pieces may already hold, so the two are summed apart. */
    ws_packet pieces, repairs;
    /* Likewise, it resends single ranks' values that their domain has reduced already. */
    gathering by_rank, by_domain;
    unsigned local_values;
    ws_time collect_at; /* Until then, another request starts no new collection. */
};

struct ws_cached {
    ws_packet result;
    /* For a while, this site's requests have crossed an answer that was sent to all of it. */
    int site;
    ws_time crossed_until;
};
#define ANY_SITE (-1)
#define LONGEST_CROSSING (200 * WS_MILLISECOND)

static bool copy_packet(ws_endpoint *endpoint, ws_packet *copy, const ws_packet *packet) {
    uint8_t *payload = ws_allocate(endpoint, packet->length);
    if (!payload) return false;
    memcpy(payload, packet->payload, packet->length);
    *copy = (ws_packet){packet->header, payload, packet->length, packet->has_check};
    return true;
}

static bool has(const gathering *all, unsigned index) {
    return all->packets && all->packets[index].payload;
}

static void discard(gathering *all) {
    for (unsigned i = 0; all->packets && i < all->size; i++) free((void *)all->packets[i].payload);
    free(all->packets);
}

static void release(ws_merger *merger, ws_merge *merge) {
    if (!merge->is_open) return;
    merger->open--;
    discard(&merge->by_rank);
    discard(&merge->by_domain);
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
    merger->result.header.flags &= WS_CONGESTED | WS_REPAIR | WS_OTHERS_BY_SWITCH;
    if (ws_chunk_at(merger->window, sum->header.sequence)->role == WS_OWNER_KEEPS)
        merger->result.header.flags |= WS_FOR_OWNER;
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
    if (packet->header.flags & WS_FOR_OWNER &&
        ws_bitmap_count(&packet->header.domains) == domains->count - 1)
        sum->header.flags |= WS_OTHERS_BY_SWITCH;
    if (ws_bitmap_count(&sum->header.domains) == domains->count) return publish(merger, sum);
    uint64_t sequence = sum->header.sequence;
    if (owns(merger, sequence)) return NULL;
    if (sum->header.kind == WS_CONTRIBUTION) {
        if (!memcmp(&sum->header.domains, &endpoint->routes.own_site, sizeof(ws_bitmap)))
            ws_transmit(endpoint, sum, ws_owner(endpoint, sequence), 0);
    } else if (completes_ring_prefix(domains, &sum->header)) {
        unsigned next = (domains->own.domain + 1) % domains->count;
        ws_transmit(endpoint, sum, ws_leader(domains, next, sequence), 0);
    }
    return NULL;
}

/* False if it had that one already. */
static bool gather(ws_endpoint *endpoint, gathering *all, unsigned size, unsigned index,
                   const ws_packet *packet) {
    if (!all->packets) all->packets = ws_allocate(endpoint, size * sizeof(ws_packet));
    all->size = size;
    if (!all->packets || has(all, index) || !copy_packet(endpoint, &all->packets[index], packet))
        return false;
    merge_headers(&all->header, &packet->header);
    all->held++;
    return true;
}

/* Lists the payloads at `indices`, or the first ones. False if one has the wrong length. */
static bool list_payloads(const void **payloads, const gathering *all, const uint16_t *indices,
                          unsigned count, size_t length) {
    for (unsigned i = 0; i < count; i++) {
        const ws_packet *packet = &all->packets[indices ? indices[i] : i];
        if (packet->length != length) return false;
        payloads[i] = packet->payload;
    }
    return true;
}

static const ws_packet *reduce_all(ws_merger *merger, const ws_merge *merge, const gathering *all) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_chunk *chunk = ws_chunk_at(merger->window, merge->sequence);
    uint8_t *payload = merger->reduced;
    ws_packet result = {all->header, payload, chunk->contribution.length, false};
    result.header.kind = WS_RESULT;
    result.header.sequence = merge->sequence;
    const void *values[all->size];
    if (chunk->is_handshake) {
        result.length = ws_handshake_reply(endpoint, chunk->collective, all->packets, payload);
        /* Every rank does the same, unless one has lost a handshake and has had to ask. */
        if (ws_handshake_is_multicast(endpoint) && !(result.header.flags & WS_REPAIR)) {
            merger->result = result;
            return &merger->result;
        }
    } else if (!list_payloads(values, all, NULL, all->size, result.length)) {
        return NULL;
    } else if (all == &merge->by_domain) {
        ws_payload_reduce_some(endpoint, chunk, payload, values, all->size, true);
    } else {
        ws_payload_reduce_chunk(endpoint, chunk, payload, values);
    }
    return publish(merger, &result);
}

/* The owner's own domain comes from `reduce_domain` alone, so a full set is of a chunk that it has
 * sent, and that goes by domains. */
static const ws_packet *add_domain(ws_merger *merger, ws_merge *merge, const ws_packet *packet) {
    const ws_domains *domains = &merger->endpoint->domains;
    gathering *all = &merge->by_domain;
    unsigned domain = domains->addresses[packet->header.source].domain;
    bool is_new = gather(merger->endpoint, all, domains->count, domain, packet);
    return is_new && all->held == all->size ? reduce_all(merger, merge, all) : NULL;
}

static const ws_packet *reduce_domain(ws_merger *merger, ws_merge *merge) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_domains *domains = &endpoint->domains;
    const ws_chunk *chunk = ws_chunk_at(merger->window, merge->sequence);
    const uint16_t *ranks = &domains->members[domains->starts[domains->own.domain]];
    ws_packet packet = {chunk->contribution.header, merger->reduced, chunk->contribution.length,
                        false};
    const void *values[WS_MAX_LOCAL_RANKS];
    if (!ws_payload_goes_by_domains(endpoint, chunk) ||
        !list_payloads(values, &merge->by_rank, ranks, domains->own_size, packet.length))
        return NULL;
    ws_payload_reduce_some(endpoint, chunk, merger->reduced, values, domains->own_size, false);
    packet.header.kind = WS_REDUCED;
    if (owns(merger, merge->sequence)) return add_domain(merger, merge, &packet);
    ws_transmit(endpoint, &packet, ws_owner(endpoint, merge->sequence), 0);
    return NULL;
}

static const ws_packet *add_values(ws_merger *merger, ws_merge *merge, const ws_packet *packet) {
    ws_endpoint *endpoint = merger->endpoint;
    gathering *all = &merge->by_rank;
    unsigned rank = packet->header.source;
    if (!gather(endpoint, all, endpoint->config.size, rank, packet)) return NULL;
    if (all->held == all->size) return reduce_all(merger, merge, all);
    bool completes_domain = ws_is_local(&endpoint->domains, rank) &&
                            ++merge->local_values == endpoint->domains.own_size;
    return completes_domain ? reduce_domain(merger, merge) : NULL;
}

static bool is_for_this_rank(const ws_merger *merger, const ws_header *header) {
    const ws_endpoint *endpoint = merger->endpoint;
    bool is_local = ws_is_local(&endpoint->domains, header->source);
    if (header->kind == WS_REDUCED && is_local) return false;
    if (owns(merger, header->sequence)) return true;
    if (header->kind == WS_PIECE) return !(header->flags & WS_REPAIR); /* On the ring. */
    if (header->kind == WS_CONTRIBUTION)
        return ws_is_routed(endpoint) &&
               ws_site_summer(endpoint, header->sequence) == endpoint->config.rank;
    return header->kind == WS_VALUES &&
           (ws_handshake_is_multicast(endpoint) ||
            (is_local && ws_own_leader(endpoint, header->sequence) == endpoint->config.rank));
}

const ws_packet *ws_merger_add(ws_merger *merger, const ws_packet *packet) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_header *header = &packet->header;
    uint64_t sequence = header->sequence, next = merger->window->loss.next;
    const ws_domains *domains = &endpoint->domains;
    unsigned held = ws_bitmap_count(&header->domains);
    bool holds_ours =
        header->kind != WS_VALUES && ws_bitmap_has(&header->domains, domains->own.domain);
    if (ws_is_answered(&merger->window->loss, sequence)) return NULL;
    if (sequence >= next + endpoint->config.window || !held ||
        ws_bitmap_common(&header->domains, &domains->all) != held ||
        (sequence >= next && holds_ours) || !is_for_this_rank(merger, header)) {
        endpoint->statistics.packets_foreign++;
        return NULL;
    }
    if (header->kind == WS_VALUES) return add_values(merger, claim(merger, sequence), packet);
    if (header->kind == WS_REDUCED) return add_domain(merger, claim(merger, sequence), packet);
    if (packet->length != endpoint->payload_bytes) return NULL;
    if (domains->count == 1) return publish(merger, packet);
    ws_merge *merge = claim(merger, sequence);
    return add_sum(merger, header->flags & WS_REPAIR ? &merge->repairs : &merge->pieces, packet);
}

static ws_time crossing_ends(const ws_merger *merger) {
    return merger->endpoint->now + ws_earlier(merger->window->loss.rtt.smoothed, LONGEST_CROSSING);
}

void ws_merger_finish(ws_merger *merger, const ws_packet *result, bool stays) {
    const ws_window *window = merger->window;
    uint64_t sequence = result->header.sequence, position = ws_position(window, sequence);
    if (owns(merger, sequence)) {
        uint8_t *copy = ws_payload_in(window, merger->cached_payloads, position);
        ws_cached *cached = &merger->cache[position];
        *cached = (ws_cached){*result, ANY_SITE, crossing_ends(merger)};
        if (!stays) cached->result.payload = memcpy(copy, result->payload, result->length);
    }
    /* Last, since the result's payload may lie in the merge. */
    if (merger->open) release(merger, &merger->merges[ws_place(window, sequence)]);
}

/* These two ask for what the owner lacks, and return whether it lacks its own part. */
static bool collect_values(ws_endpoint *endpoint, const ws_merge *merge) {
    for (unsigned rank = 0; rank < endpoint->config.size; rank++)
        if (rank != endpoint->config.rank && !has(&merge->by_rank, rank))
            ws_request(endpoint, WS_COLLECT, merge->sequence, rank);
    return !has(&merge->by_rank, endpoint->config.rank);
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

/* All of another site's ranks ask when a result is lost on the way there, and an answer for each
 * would overflow that link further. */
static void answer_from_cache(ws_merger *merger, uint64_t sequence, unsigned asker) {
    ws_endpoint *endpoint = merger->endpoint;
    ws_cached *cached = &merger->cache[ws_position(merger->window, sequence)];
    ws_packet *result = &cached->result;
    if (!result->payload || result->header.sequence != sequence) return;
    result->header.flags &= WS_BY_SWITCH | WS_FOR_OWNER | WS_OTHERS_BY_SWITCH;
    int site = endpoint->routes.sites[endpoint->domains.addresses[asker].domain];
    if (!ws_is_routed(endpoint) || site == (int)ws_own_site(&endpoint->routes)) {
        ws_transmit(endpoint, result, asker, WS_REPAIR);
    } else {
        bool has_crossed = cached->site == site || cached->site == ANY_SITE;
        if (has_crossed && endpoint->now < cached->crossed_until) return;
        cached->site = site;
        cached->crossed_until = crossing_ends(merger);
        ws_transmit_to_site(endpoint, result, asker, WS_REPAIR);
    }
    endpoint->statistics.repairs_from_cache++;
    endpoint->statistics.retransmits++;
}

bool ws_merger_answer(ws_merger *merger, uint64_t sequence, unsigned asker) {
    ws_endpoint *endpoint = merger->endpoint;
    const ws_loss_timer *loss = &merger->window->loss;
    /* A chunk that the owner has not reached is not lost, so it needs no answer. */
    if (!owns(merger, sequence) || sequence >= loss->next) return false;
    if (ws_is_answered(loss, sequence)) {
        answer_from_cache(merger, sequence, asker);
        return false;
    }
    ws_merge *merge = claim(merger, sequence);
    if (endpoint->now < merge->collect_at) return false;
    merge->collect_at = endpoint->now + ws_loss_delay(&loss->rtt);
    endpoint->statistics.repairs_collected++;
    bool is_values = ws_chunk_at(merger->window, sequence)->contribution.header.kind == WS_VALUES;
    return (is_values ? collect_values : collect_sums)(endpoint, merge);
}
