#include "wire/endpoint.h"

bool ws_endpoint_init(ws_endpoint *endpoint, const ws_config *config,
                      const ws_transport *transport) {
    if (config->rank >= config->size || config->size > WS_MAX_RANKS || config->timeout <= 0 ||
        !config->blocks || config->blocks > WS_MAX_BLOCKS || config->window > WS_MAX_WINDOW ||
        __builtin_popcount(config->window) != 1)
        return false;
    *endpoint = (ws_endpoint){.config = *config, .transport = transport};
    endpoint->random = (uint64_t)config->epoch << 8 | config->rank;
    endpoint->payload_bytes = config->blocks * WS_BLOCK_BYTES;
    for (unsigned rank = 0; rank < config->size; rank++) ws_ranks_add(&endpoint->everyone, rank);
    endpoint->others = endpoint->everyone;
    ws_ranks_remove(&endpoint->others, config->rank);
    return true;
}

void *ws_allocate(ws_endpoint *endpoint, size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory) endpoint->out_of_memory = true;
    return memory;
}

ws_time ws_jittered(ws_endpoint *endpoint, ws_time wait) {
    endpoint->random = endpoint->random * UINT64_C(0xd1342543de82ef95) + 1;
    return wait + wait / 1024 * (ws_time)(endpoint->random >> 56);
}

void ws_complete(ws_endpoint *endpoint, ws_outcome *outcome, ws_outcome value) {
    *outcome = value;
    endpoint->completions++;
}

const ws_packet *ws_seal(const ws_endpoint *endpoint, ws_packet *packet) {
    packet->header.job = endpoint->config.job;
    packet->header.epoch = endpoint->config.epoch;
    packet->header.check = ws_payload_check(packet);
    return packet;
}

static void address(ws_endpoint *endpoint, uint8_t *bytes, const ws_packet *sealed, unsigned peer,
                    uint8_t flags) {
    ws_header header = sealed->header;
    header.source = endpoint->config.rank;
    header.target = peer == WS_ALL_PEERS ? endpoint->config.rank : peer;
    header.flags |= flags | (peer == WS_ALL_PEERS ? WS_TO_ALL : 0);
    ws_write_header(bytes, &header);
    if (header.kind == WS_ECHO) return;
    endpoint->statistics.packets_sent++;
    endpoint->statistics.bytes_sent += WS_HEADER_BYTES + sealed->length;
}

void ws_transmit(ws_endpoint *endpoint, const ws_packet *sealed, unsigned peer, uint8_t flags) {
    const ws_transport *transport = endpoint->transport;
    uint8_t header[WS_HEADER_BYTES];
    if (endpoint->config.size == 1) return;
    address(endpoint, header, sealed, peer, flags);
    transport->send(transport->context, peer, header, sealed->payload, sealed->length);
}

void ws_transmit_in_place(ws_endpoint *endpoint, const ws_packet *sealed, unsigned peer) {
    const ws_transport *transport = endpoint->transport;
    if (!transport->lend) {
        ws_transmit(endpoint, sealed, peer, 0);
        return;
    }
    uint8_t *datagram = (uint8_t *)sealed->payload - WS_HEADER_BYTES;
    address(endpoint, datagram, sealed, peer, 0);
    transport->lend(transport->context, peer, datagram, WS_HEADER_BYTES + sealed->length);
}

void ws_request(ws_endpoint *endpoint, ws_kind kind, uint64_t sequence, unsigned peer) {
    ws_packet packet = {.header = {.kind = kind, .sequence = sequence}};
    ws_transmit(endpoint, ws_seal(endpoint, &packet), peer, 0);
}

bool ws_is_for(const ws_endpoint *endpoint, const ws_packet *packet) {
    const ws_header *header = &packet->header;
    const ws_config *config = &endpoint->config;
    bool may_be_own =
        header->kind == WS_CONTRIBUTION || header->kind == WS_RESULT || header->kind == WS_ECHO;
    return header->job == config->job && header->epoch == config->epoch &&
           header->source < config->size && (may_be_own || header->source != config->rank) &&
           (header->flags & WS_TO_ALL || header->target == config->rank) &&
           packet->length <= endpoint->payload_bytes;
}
