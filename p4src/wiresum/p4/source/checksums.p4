// Headers change at each hop, so each hop checks them. Hosts check the payload, end to end.

#define IPV4_CHECKSUM(ip) ip.isValid() && ip.header_words == 5, \
    { ip.version, ip.header_words, ip.service_type, ip.length, ip.identification, ip.flags, \
      ip.fragment_offset, ip.ttl, ip.protocol, ip.source, ip.destination }, \
    ip.checksum, HashAlgorithm.csum16

#define WIRESUM_CRC(ws) ws.isValid(), \
    { ws.version, ws.kind, ws.host_flags, ws.for_owner, ws.repair, ws.by_switch, ws.to_all, \
      ws.congested, ws.job, ws.epoch, ws.source_local, ws.target_local, ws.sequence, ws.source, \
      ws.target, ws.exponent0, ws.exponent1, ws.exponent2, ws.exponent3, ws.exponent4, \
      ws.exponent5, ws.ranks, ws.payload_check }, \
    ws.header_crc, HashAlgorithm.crc32

control VerifyChecksums(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(IPV4_CHECKSUM(hdr.ipv4));
        verify_checksum(WIRESUM_CRC(hdr.wiresum));
    }
}

control UpdateChecksums(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(IPV4_CHECKSUM(hdr.ipv4));
        update_checksum(WIRESUM_CRC(hdr.wiresum));
    }
}
