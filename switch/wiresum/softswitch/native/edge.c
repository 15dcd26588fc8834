#include "edge.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

void edge_wrap(const uint8_t pattern[EDGE_HEADER_BYTES], uint8_t *header, size_t payload_length,
               uint16_t source_port) {
    struct iphdr ip;
    struct udphdr udp;
    memcpy(&ip, pattern + ETH_HLEN, sizeof ip);
    memcpy(&udp, pattern + ETH_HLEN + sizeof ip, sizeof udp);
    ip.tot_len = htons((uint16_t)(sizeof ip + sizeof udp + payload_length));
    udp.len = htons((uint16_t)(sizeof udp + payload_length));
    udp.source = source_port;
    /* The pattern's checksum is right for a length of zero (RFC 1624, equation 3). */
    uint32_t sum = (uint32_t)(uint16_t)~ip.check + ip.tot_len;
    ip.check = (uint16_t)~(sum + (sum >> 16));
    memcpy(header, pattern, ETH_HLEN);
    memcpy(header + ETH_HLEN, &ip, sizeof ip);
    memcpy(header + ETH_HLEN + sizeof ip, &udp, sizeof udp);
}

bool edge_unwrap(Outgoing *frame) {
    struct ether_header ethernet;
    struct iphdr ip;
    struct udphdr udp;
    if (frame->length < EDGE_HEADER_BYTES) return false;
    memcpy(&ethernet, frame->bytes, ETH_HLEN);
    memcpy(&ip, frame->bytes + ETH_HLEN, sizeof ip);
    size_t udp_at = ETH_HLEN + 4u * ip.ihl;
    if (ethernet.ether_type != htons(ETHERTYPE_IP) || ip.version != 4 || ip.ihl < 5 ||
        ip.protocol != IPPROTO_UDP || (ip.frag_off & htons(IP_MF | IP_OFFMASK)) ||
        udp_at + sizeof udp > frame->length)
        return false;
    memcpy(&udp, frame->bytes + udp_at, sizeof udp);
    size_t udp_length = ntohs(udp.len);
    if (udp_length < sizeof udp || udp_at + udp_length > frame->length || udp.dest == 0)
        return false;
    frame->bytes += udp_at + sizeof udp;
    frame->length = (uint32_t)(udp_length - sizeof udp);
    frame->udp_port = udp.dest;
    return true;
}
