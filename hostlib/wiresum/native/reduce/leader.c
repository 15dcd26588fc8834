#include "reduce/leader.h"

#include "codec/lanes.h"

struct ws_local_sum {
    ws_packet packet;
    unsigned held; /* Has a bit for each local rank. */
};

bool ws_local_sums_init(ws_local_sums *sums, const ws_window *window) {
    sums->window = window;
    if (window->endpoint->domains.own_size == 1) return true;
    sums->sums = calloc(2 * window->loss.span, sizeof *sums->sums);
    sums->datagrams = ws_datagrams_new(window);
    return sums->sums && sums->datagrams;
}

void ws_local_sums_free(ws_local_sums *sums) {
    ws_datagrams_free(sums->window, sums->datagrams);
    free(sums->sums);
}

static bool is_whole(const ws_endpoint *endpoint, const ws_local_sum *sum) {
    return sum->held == (1u << endpoint->domains.own_size) - 1;
}

static bool is_expected(const ws_window *window, const ws_packet *part) {
    const ws_endpoint *endpoint = window->endpoint;
    const ws_header *header = &part->header;
    return endpoint->domains.own_size > 1 && ws_is_local(&endpoint->domains, header->source) &&
           ws_own_leader(endpoint, header->sequence) == endpoint->config.rank &&
           header->sequence < window->loss.next + window->loss.span &&
           part->length == endpoint->payload_bytes;
}

const ws_packet *ws_local_sums_add(ws_local_sums *sums, const ws_packet *part) {
    const ws_window *window = sums->window;
    ws_endpoint *endpoint = window->endpoint;
    uint64_t sequence = part->header.sequence;
    if (ws_is_answered(&window->loss, sequence)) return NULL;
    if (!is_expected(window, part)) {
        endpoint->statistics.packets_foreign++;
        return NULL;
    }
    ws_local_sum *sum = &sums->sums[ws_place(window, sequence)];
    uint8_t *payload = ws_payload_in(window, sums->datagrams, sequence);
    unsigned bit = 1u << endpoint->domains.addresses[part->header.source].local;
    if (!sum->held || sum->packet.header.sequence != sequence) {
        /* Replaces the chunk two windows earlier, whose result every rank has. */
        *sum = (ws_local_sum){{part->header, payload, part->length, false}, bit};
        memcpy(payload, part->payload, part->length);
        return NULL;
    }
    if (sum->held & bit) return NULL;
    sum->held |= bit;
    ws_merge_exponents(&sum->packet.header, &part->header);
    ws_lanes_add(payload, part->payload, part->length);
    if (!is_whole(endpoint, sum)) return NULL;

    ws_header header = ws_chunk_at(window, sequence)->contribution.header;
    ws_merge_exponents(&header, &sum->packet.header);
    sum->packet.header = header;
    ws_seal(endpoint, &sum->packet);
    return &sum->packet;
}

const ws_packet *ws_local_sums_collect(ws_local_sums *sums, uint64_t sequence) {
    ws_endpoint *endpoint = sums->window->endpoint;
    const ws_domains *domains = &endpoint->domains;
    const ws_local_sum *sum = &sums->sums[ws_place(sums->window, sequence)];
    if (sum->packet.header.sequence != sequence) return NULL;
    if (is_whole(endpoint, sum)) return &sum->packet;
    for (unsigned local = 0; local < domains->own_size; local++)
        if (local != domains->own.local && !(sum->held >> local & 1))
            ws_request(endpoint, WS_COLLECT, sequence,
                       ws_rank_at(domains, (ws_address){domains->own.domain, local}));
    return NULL;
}

bool ws_local_sums_hold(const ws_local_sums *sums, const ws_packet *packet) {
    return sums->datagrams &&
           packet->payload == ws_payload_in(sums->window, sums->datagrams, packet->header.sequence);
}
