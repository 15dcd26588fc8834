parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t std) {
    state start {
        transition select(std.ingress_port) {
            CPU_PORT: from_controller;
            default: ethernet;
        }
    }

    state from_controller {
        packet.extract(hdr.packet_out);
        transition accept;
    }

    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHER_TYPE_IPV4: ipv4;
            ETHER_TYPE_ARP: arp;
            default: accept;
        }
    }

    state arp {
        packet.extract(hdr.arp);
        transition accept;
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.header_words, hdr.ipv4.fragment_offset, hdr.ipv4.protocol) {
            (5, 0, PROTOCOL_UDP): udp;
            default: accept;
        }
    }

    state udp {
        packet.extract(hdr.udp);
        transition select(hdr.udp.source, hdr.udp.destination) {
            (SERVICE_PORT, _): wiresum;
            (_, SERVICE_PORT): wiresum;
            default: accept;
        }
    }

    // Only a payload that may be summed is worth the time that parsing takes.
    state wiresum {
        packet.extract(hdr.wiresum);
        transition select(hdr.udp.destination, hdr.wiresum.kind) {
            (SERVICE_PORT, KIND_CONTRIBUTION): payload;
            default: accept;
        }
    }

    state payload {
        packet.extract(hdr.payload);
        transition accept;
    }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr.packet_in);
        packet.emit(hdr.ethernet);
        packet.emit(hdr.arp);
        packet.emit(hdr.ipv4);
        packet.emit(hdr.udp);
        packet.emit(hdr.wiresum);
        packet.emit(hdr.payload);
    }
}
