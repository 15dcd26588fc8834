#include "wire/endpoint.h"

#include <string.h>

#include "base/zeros.h"

#define TRIM_STEP 64 /* It divides a block. */
/* A shorter packet ends a burst that the kernel sends as one, which a few bytes do not repay. */
#define LEAST_TRIMMED 256

static bool open_tunnels(ws_endpoint *endpoint, const ws_config *config) {
    const ws_transport *transport = endpoint->transport;
    ws_routes *routes = &endpoint->routes;
    if (config->blocks != 1 || config->window > WS_MAX_ROUTED_WINDOW) return false;
    routes->domains = &endpoint->domains;
    routes->tunnels = ws_tunnels_new(config->job, config->epoch, config->size, config->rank,
                                     transport->send_burst, transport->context);
    if (!routes->tunnels) return false;
    for (unsigned rank = 0; rank < config->size; rank++)
        ws_tunnels_open(routes->tunnels, rank, &config->addresses[rank], config->key);
    return ws_routes_set(routes, NULL, NULL, 0);
}

bool ws_endpoint_init(ws_endpoint *endpoint, const ws_config *config,
                      const ws_transport *transport) {
    if (config->rank >= config->size || config->size > WS_MAX_RANKS || config->timeout <= 0 ||
        !config->blocks || config->blocks > WS_MAX_BLOCKS || config->window > WS_MAX_WINDOW ||
        __builtin_popcount(config->window) != 1)
        return false;
    *endpoint = (ws_endpoint){.config = *config, .transport = transport};
    endpoint->random = (uint64_t)config->epoch << 16 | config->rank;
    endpoint->payload_bytes = config->blocks * WS_BLOCK_BYTES;
    for (unsigned rank = 0; rank < config->size; rank++)
        if (rank != config->rank) ws_ranks_add(&endpoint->others, rank);
    return ws_domains_init(&endpoint->domains, config->domains, config->size, config->rank,
                           config->blocks) &&
           (!config->key || open_tunnels(endpoint, config));
}

void ws_endpoint_free(ws_endpoint *endpoint) {
    ws_tunnels_free(endpoint->routes.tunnels);
    ws_domains_free(&endpoint->domains);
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

static void add_check(const ws_endpoint *endpoint, ws_packet *packet) {
    packet->header.epoch = endpoint->config.epoch;
    if (!packet->has_check) packet->header.check = ws_payload_check(packet);
    packet->has_check = true;
}

void ws_seal(const ws_endpoint *endpoint, ws_packet *contribution) {
    if (endpoint->domains.count > 1) add_check(endpoint, contribution);
}

/* A multicast reaches each domain at one rank, by turns. A contribution may become one. */
static ws_packet addressed(const ws_endpoint *endpoint, const ws_packet *packet, unsigned peer,
                           uint8_t flags) {
    const ws_domains *domains = &endpoint->domains;
    ws_packet copy = *packet;
    ws_header *header = &copy.header;
    header->job = endpoint->config.job;
    header->epoch = endpoint->config.epoch;
    header->flags |= flags | (peer == WS_ALL_PEERS ? WS_TO_ALL : 0);
    header->from = domains->own;
    header->to = peer == WS_ALL_PEERS ? domains->own : domains->addresses[peer];
    if (peer == WS_ALL_PEERS || header->kind == WS_CONTRIBUTION)
        header->to.local = ws_turn(domains, header->sequence);
    return copy;
}

static uint8_t *reserve(ws_endpoint *endpoint, unsigned local_rank, size_t length) {
    const ws_transport *transport = endpoint->transport;
    uint8_t *datagram = transport->share(transport->context, local_rank, WS_HEADER_BYTES + length);
    if (datagram) endpoint->statistics.bytes_shared += WS_HEADER_BYTES + length;
    return datagram;
}

static void share(ws_endpoint *endpoint, unsigned local_rank, const uint8_t *header,
                  const uint8_t *payload, size_t length) {
    uint8_t *datagram = reserve(endpoint, local_rank, length);
    if (!datagram) return;
    memcpy(datagram, header, WS_HEADER_BYTES);
    if (length) memcpy(datagram + WS_HEADER_BYTES, payload, length);
}

uint8_t *ws_room_at_neighbour(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer) {
    uint8_t *datagram = reserve(endpoint, endpoint->domains.addresses[peer].local, packet->length);
    if (!datagram) return NULL;
    ws_packet copy = addressed(endpoint, packet, peer, 0);
    ws_write_unchecked(datagram, &copy.header);
    return datagram + WS_HEADER_BYTES;
}

void ws_share_with_domain(ws_endpoint *endpoint, const uint8_t *header, const uint8_t *payload,
                          size_t length) {
    for (unsigned local = 0; local < endpoint->domains.own_size; local++)
        if (local != endpoint->domains.own.local) share(endpoint, local, header, payload, length);
}

/* Delivers what stays in this domain, and returns whether the network must carry it too. */
static bool deliver_locally(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer) {
    const ws_domains *domains = &endpoint->domains;
    if (domains->own_size == 1) return domains->count > 1;
    /* What a rank sends to itself is for the switch: an echo, or a contribution that it owns. */
    if (peer != WS_ALL_PEERS && (peer == endpoint->config.rank || !ws_is_local(domains, peer)))
        return true;
    uint8_t header[WS_HEADER_BYTES];
    ws_write_unchecked(header, &packet->header);
    if (peer == WS_ALL_PEERS)
        ws_share_with_domain(endpoint, header, packet->payload, packet->length);
    else
        share(endpoint, domains->addresses[peer].local, header, packet->payload, packet->length);
    return peer == WS_ALL_PEERS && domains->count > 1;
}

static bool is_of_reduction(const ws_header *header) {
    return header->kind <= WS_VALUES || header->kind == WS_REDUCED;
}

/* A switch needs zeros spelled out: the last packet of a chunk must have room for the sum. */
static bool can_trim(const ws_endpoint *endpoint, const ws_packet *packet, bool to_switch) {
    return endpoint->omits_zeros && packet->length == endpoint->payload_bytes &&
           is_of_reduction(&packet->header) &&
           !(packet->header.kind == WS_CONTRIBUTION && to_switch);
}

static void trim(ws_packet *packet) {
    size_t length = packet->length;
    while (length && ws_is_zero(packet->payload + length - TRIM_STEP, TRIM_STEP))
        length -= TRIM_STEP;
    if (packet->length - length < LEAST_TRIMMED) return;
    packet->header.flags |= WS_TRIMMED;
    packet->length = length;
    packet->has_check = false;
}

void ws_restore_zeros(const ws_endpoint *endpoint, ws_packet *packet, uint8_t *room) {
    if (!is_of_reduction(&packet->header) || !(packet->header.flags & WS_TRIMMED)) return;
    memcpy(room, packet->payload, packet->length);
    memset(room + packet->length, 0, endpoint->payload_bytes - packet->length);
    *packet = (ws_packet){packet->header, room, endpoint->payload_bytes, false};
    packet->header.flags &= ~WS_TRIMMED;
    ws_seal(endpoint, packet);
}

static void prepare_for_network(ws_endpoint *endpoint, uint8_t *header, ws_packet *packet,
                                bool to_switch) {
    if (packet->header.kind == WS_RESULT && packet->header.flags & WS_FOR_OWNER)
        *packet = (ws_packet){.header = packet->header, .payload = packet->payload};
    else if (can_trim(endpoint, packet, to_switch))
        trim(packet);
    add_check(endpoint, packet);
    ws_write_header(header, &packet->header);
    if (packet->header.kind == WS_ECHO) return;
    endpoint->statistics.packets_sent++;
    endpoint->statistics.bytes_sent += WS_HEADER_BYTES + packet->length;
}

static void send_to_node(ws_endpoint *endpoint, ws_packet *packet, unsigned node) {
    uint8_t header[WS_HEADER_BYTES];
    prepare_for_network(endpoint, header, packet, node >= WS_FIRST_SERVER);
    ws_tunnels_send(endpoint->routes.tunnels, node, header, packet->payload, packet->length,
                    endpoint->now);
}

static void send_to_domain(ws_endpoint *endpoint, ws_packet *multicast, unsigned domain) {
    ws_address address = {domain, multicast->header.to.local};
    if (domain != endpoint->domains.own.domain && domain != multicast->header.from.domain)
        send_to_node(endpoint, multicast, ws_rank_at(&endpoint->domains, address));
}

static void send_to_site(ws_endpoint *endpoint, ws_packet *multicast, unsigned site) {
    const ws_routes *routes = &endpoint->routes;
    multicast->header.flags &= ~WS_RELAY;
    for (unsigned i = routes->starts[site]; i < routes->starts[site + 1]; i++)
        send_to_domain(endpoint, multicast, routes->members[i]);
}

/* A routed network has no multicast. Bulk data crosses to each other site once, and a delegate
 * there passes it on. A packet that comes with WS_RELAY does so in the sender's site too, which
 * spares a broadcast's root. An urgent segment relies on nobody else. */
static void fan_out(ws_endpoint *endpoint, ws_packet *multicast) {
    const ws_routes *routes = &endpoint->routes;
    ws_header *header = &multicast->header;
    bool is_segment = header->kind == WS_SEGMENT, is_broadcast = header->flags & WS_RELAY;
    bool is_bulk = multicast->length == endpoint->payload_bytes && !(header->flags & WS_URGENT);
    uint64_t turn = is_segment ? header->sequence : header->sequence / endpoint->domains.count;
    for (unsigned site = 0; site < routes->site_count; site++) {
        if (is_bulk && (is_broadcast || site != ws_own_site(routes))) {
            header->flags |= WS_RELAY;
            send_to_domain(endpoint, multicast,
                           ws_delegate(routes, site, turn, header->from.domain));
        } else {
            send_to_site(endpoint, multicast, site);
        }
    }
}

void ws_relay(ws_endpoint *endpoint, ws_packet *packet) {
    if (ws_is_routed(endpoint) && packet->header.flags & WS_RELAY)
        send_to_site(endpoint, packet, ws_own_site(&endpoint->routes));
}

void ws_transmit_to_site(ws_endpoint *endpoint, const ws_packet *packet, unsigned rank,
                         uint8_t flags) {
    ws_packet copy = addressed(endpoint, packet, WS_ALL_PEERS, flags | WS_RELAY);
    send_to_domain(endpoint, &copy, endpoint->domains.addresses[rank].domain);
}

void ws_transmit_to_server(ws_endpoint *endpoint, const ws_packet *packet, unsigned owner,
                           unsigned server) {
    ws_packet copy = addressed(endpoint, packet, owner, 0);
    send_to_node(endpoint, &copy, WS_FIRST_SERVER + server);
}

void ws_transmit(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer, uint8_t flags) {
    const ws_transport *transport = endpoint->transport;
    ws_packet copy = addressed(endpoint, packet, peer, flags);
    if (!deliver_locally(endpoint, &copy, peer)) return;
    if (!ws_is_routed(endpoint)) {
        uint8_t header[WS_HEADER_BYTES];
        prepare_for_network(endpoint, header, &copy, true);
        transport->send(transport->context, peer, header, copy.payload, copy.length);
    } else if (peer == WS_ALL_PEERS) {
        fan_out(endpoint, &copy);
    } else {
        send_to_node(endpoint, &copy, peer);
    }
}

void ws_transmit_in_place(ws_endpoint *endpoint, const ws_packet *packet, unsigned peer) {
    const ws_transport *transport = endpoint->transport;
    if (!transport->lend) {
        ws_transmit(endpoint, packet, peer, 0);
        return;
    }
    ws_packet copy = addressed(endpoint, packet, peer, 0);
    if (!deliver_locally(endpoint, &copy, peer)) return;
    uint8_t *datagram = (uint8_t *)copy.payload - WS_HEADER_BYTES;
    prepare_for_network(endpoint, datagram, &copy, true);
    transport->lend(transport->context, peer, datagram, WS_HEADER_BYTES + copy.length);
}

void ws_request(ws_endpoint *endpoint, ws_kind kind, uint64_t sequence, unsigned peer) {
    ws_transmit(endpoint, &(ws_packet){.header = {.kind = kind, .sequence = sequence}}, peer, 0);
}

bool ws_accept(const ws_endpoint *endpoint, ws_packet *packet) {
    ws_header *header = &packet->header;
    const ws_config *config = &endpoint->config;
    const ws_domains *domains = &endpoint->domains;
    if (header->job != config->job || header->epoch != config->epoch ||
        header->from.domain >= domains->count || packet->length > endpoint->payload_bytes)
        return false;
    header->source = ws_rank_at(domains, header->from);
    bool may_be_own =
        header->kind == WS_CONTRIBUTION || header->kind == WS_RESULT || header->kind == WS_ECHO;
    if (!may_be_own && header->source == config->rank) return false;
    return header->flags & WS_TO_ALL || (header->to.domain == domains->own.domain &&
                                         ws_rank_at(domains, header->to) == config->rank);
}

ws_time ws_farthest_rtt(const ws_endpoint *endpoint) {
    ws_time longest = 0;
    for (unsigned rank = 0; rank < endpoint->config.size; rank++) {
        ws_path path = ws_tunnels_path(endpoint->routes.tunnels, rank);
        if (path.shortest_rtt != WS_NEVER) longest = ws_later(longest, path.shortest_rtt);
    }
    return longest;
}
