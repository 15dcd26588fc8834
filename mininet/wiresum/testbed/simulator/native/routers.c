/* Carries datagrams over a routed network, as the kernels of its machines and routers would. */
#include <net/ethernet.h>

#include "network.h"

#define DATA 1 /* A datagram's type, which is in its first two bits. */

static bool is_data(const uint8_t *datagram) { return datagram[0] >> 6 == DATA; }

size_t datagram_first_record(const uint8_t *datagram, size_t length) {
    size_t first = DATAGRAM_HEADER_BYTES + ((datagram[0] & 63) << 8 | datagram[1]);
    return is_data(datagram) && first < length ? first : 0;
}

/* Two runs with the same digest sent the same datagrams at the same times. */
static void add_to_digest(Network *network, const uint8_t *datagram, size_t length) {
    uint64_t *digest = &network->routed.digest;
    *digest ^= network->now;
    for (size_t i = 0; i + 8 <= ws_smaller(length, 64); i += 8)
        *digest = chance_bits(digest) ^ ws_load_u64(datagram + i);
    network->routed.datagrams++;
}

void host_send_burst(Host *host, uint16_t port, const ws_udp_address *to, const uint8_t *bytes,
                     size_t length, size_t each) {
    Network *network = host->network;
    size_t headers = ETH_HLEN + (ws_is_ipv4(to) ? 28 : 48);
    /* An address ends in its host's number plus one. */
    Envelope envelope = {.from_host = host - network->hosts,
                         .from_port = port,
                         .to_host = (to->ip[14] << 8 | to->ip[15]) - 1,
                         .to_port = to->port[0] << 8 | to->port[1],
                         .epoch = ws_load_u64(bytes)};
    for (const uint8_t *datagram = bytes; datagram < bytes + length; datagram += envelope.length) {
        uint8_t frame[ETH_HLEN + WS_MOST_MTU];
        envelope.length = ws_smaller(bytes + length - datagram, each);
        envelope.is_data = is_data(datagram);
        add_to_digest(network, datagram, envelope.length);
        if (envelope.to_host >= network->host_count || headers + envelope.length > sizeof frame) {
            network->misdelivered++;
            continue;
        }
        memcpy(frame, &envelope, sizeof envelope);
        memcpy(frame + sizeof envelope, datagram, envelope.length);
        memset(frame + sizeof envelope + envelope.length, 0, headers - sizeof envelope);
        bool stays = envelope.to_host == envelope.from_host && host->loopback;
        Wire *wire = stays ? host->loopback : host->uplink;
        wire_send_frame(network, wire, frame, headers + envelope.length);
    }
}

void router_forward(Network *network, unsigned router, Frame *frame) {
    size_t row = (size_t)(router - network->host_count) * network->host_count;
    uint16_t port = network->next_ports[row + envelope_of(frame->bytes).to_host];
    Wire *wire = port < DATAPATH_DROP_PORT ? network->switches[router].wires[port] : NULL;
    if (wire) wire_send_frame(network, wire, frame->bytes, frame->length);
}

void host_receive_datagram(Network *network, Host *host, const Frame *frame) {
    Envelope envelope = envelope_of(frame->bytes);
    const uint8_t *datagram = frame->bytes + sizeof envelope;
    if (envelope.to_port != SERVER_UDP_PORT) {
        ws_driver *driver = host_driver(host, envelope.to_port, envelope.epoch);
        driver_deliver(driver, datagram, envelope.length, &envelope);
    } else if (host->gateway) {
        node_receive(network, (Node){.server = host}, datagram, envelope.length, &envelope);
        server_flush(host);
    }
}

void network_note_too_long(Network *network, const uint8_t *frame) {
    network->routed.too_long++;
    if (!envelope_of(frame).is_data) return;
    Oversize *all = network_grow(network, network->oversize, network->oversize_count,
                                 &network->oversize_capacity, sizeof *all);
    if (!all) return;
    network->oversize = all;
    all[network->oversize_count++] = (Oversize){network->now, envelope_of(frame)};
}
