#include "offload.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

#define SEGMENT_UDP 5 /* VIRTIO_NET_HDR_GSO_UDP_L4, which headers before Linux 6.2 lack */

typedef struct __attribute__((packed, may_alias)) {
    struct ether_header ethernet;
    struct iphdr ip;
    struct udphdr udp;
} Headers;

/* The ones' complement sum of RFC 1071, which comes out right in either byte order. */
static uint16_t internet_sum(const uint8_t *bytes, size_t length, uint32_t sum) {
    uint16_t word;
    for (size_t i = 0; i + 1 < length; i += 2) {
        memcpy(&word, bytes + i, sizeof word);
        sum += word;
    }
    if (length % 2) sum += htons((uint16_t)(bytes[length - 1] << 8));
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)(sum + (sum >> 16));
}

static uint16_t ip_sum(const Headers *headers) {
    return internet_sum((const uint8_t *)headers + ETH_HLEN, sizeof headers->ip, 0);
}

static void set_payload_length(Headers *headers, size_t length) {
    headers->udp.len = htons((uint16_t)(sizeof headers->udp + length));
    headers->ip.tot_len = htons((uint16_t)(sizeof headers->ip + sizeof headers->udp + length));
    headers->ip.check = 0;
    headers->ip.check = (uint16_t)~ip_sum(headers);
}

/* Corrects the checksum without summing the header again (RFC 1624, equation 3). */
static void advance_id(Headers *copy, const Headers *first, size_t steps) {
    uint16_t id = htons((uint16_t)(ntohs(first->ip.id) + steps));
    uint32_t sum = (uint32_t)(uint16_t)~first->ip.check + (uint16_t)~first->ip.id + id;
    copy->ip.id = id;
    copy->ip.check = (uint16_t)~internet_sum(NULL, 0, sum);
}

static bool is_plain_udp(const uint8_t *frame, size_t length) {
    const Headers *headers = (const Headers *)frame;
    return length > sizeof *headers && headers->ethernet.ether_type == htons(ETHERTYPE_IP) &&
           headers->ip.version == 4 && headers->ip.ihl == 5 && headers->ip.protocol == IPPROTO_UDP;
}

static void finish_checksum(const struct virtio_net_hdr *request, uint8_t *frame, size_t length) {
    size_t start = request->csum_start, place = start + request->csum_offset;
    if (!(request->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) || place + sizeof(uint16_t) > length)
        return;
    uint16_t checksum = (uint16_t)~internet_sum(frame + start, length - start, 0);
    checksum = checksum ? checksum : UINT16_MAX;
    memcpy(frame + place, &checksum, sizeof checksum);
}

size_t offload_finish(const struct virtio_net_hdr *request, uint8_t *frame, size_t length,
                      Port *port, FrameHandler *handle, void *context) {
    if (request->gso_type == VIRTIO_NET_HDR_GSO_NONE) {
        finish_checksum(request, frame, length);
        handle(context, port, frame, length);
        return 1;
    }
    if (request->gso_type != SEGMENT_UDP || !request->gso_size || !is_plain_udp(frame, length))
        return 0;
    Headers headers = *(Headers *)frame;
    headers.udp.check = 0; /* IPv4 allows none, and the burst has not left memory. */
    set_payload_length(&headers, request->gso_size);
    size_t count = 0;
    for (size_t left = length - sizeof headers, part; left; left -= part, frame += part, count++) {
        part = left < request->gso_size ? left : request->gso_size;
        if (part < request->gso_size) set_payload_length(&headers, part);
        /* This overwrites the end of the datagram before, which has been handled. */
        *(Headers *)frame = headers;
        advance_id((Headers *)frame, &headers, count);
        handle(context, port, frame, sizeof headers + part);
    }
    return count;
}

bool offload_can_join(const Outgoing *frame) {
    const Headers *headers = (const Headers *)frame->bytes;
    return is_plain_udp(frame->bytes, frame->length) && headers->ip.frag_off == htons(IP_DF) &&
           ntohs(headers->ip.tot_len) == frame->length - ETH_HLEN &&
           ntohs(headers->udp.len) == frame->length - ETH_HLEN - sizeof headers->ip &&
           headers->udp.check == 0 && ip_sum(headers) == UINT16_MAX;
}

bool offload_same_flow(const Outgoing *a, const Outgoing *b) {
    const Headers *x = (const Headers *)a->bytes, *y = (const Headers *)b->bytes;
    return !memcmp(x, y, ETH_HLEN) && x->ip.tos == y->ip.tos && x->ip.ttl == y->ip.ttl &&
           x->ip.saddr == y->ip.saddr && x->ip.daddr == y->ip.daddr &&
           x->udp.source == y->udp.source && x->udp.dest == y->udp.dest;
}

void offload_describe(BurstPrefix *prefix, const Outgoing *first, size_t payload_bytes) {
    Headers headers = *(const Headers *)first->bytes;
    set_payload_length(&headers, payload_bytes);
    /* The kernel wants the sum of the pseudo-header there, in case it has to cut the burst up. */
    uint32_t addresses[] = {headers.ip.saddr, headers.ip.daddr};
    headers.udp.check = internet_sum((const uint8_t *)addresses, sizeof addresses,
                                     (uint32_t)htons(IPPROTO_UDP) + headers.udp.len);
    memcpy(prefix->headers, &headers, sizeof headers);
    prefix->request = (struct virtio_net_hdr){
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
        .gso_type = SEGMENT_UDP,
        .hdr_len = sizeof headers,
        .gso_size = (uint16_t)(first->length - sizeof headers),
        .csum_start = offsetof(Headers, udp),
        .csum_offset = offsetof(struct udphdr, check),
    };
}
