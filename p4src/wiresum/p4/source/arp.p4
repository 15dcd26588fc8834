// Answers ARP at the first switch, so that nothing needs a broadcast.
control Arp(inout headers_t hdr, inout standard_metadata_t std) {
    const bit<48> ETHERNET_AND_IPV4 = 0x0001_0800_06_04;
    const bit<16> REQUEST = 1;
    const bit<16> REPLY = 2;

    @name(".answer")
    action answer(mac_t mac) {
        bit<32> wanted = hdr.arp.target_ip;
        hdr.arp.operation = REPLY;
        hdr.arp.target_mac = hdr.arp.sender_mac;
        hdr.arp.target_ip = hdr.arp.sender_ip;
        hdr.arp.sender_mac = mac;
        hdr.arp.sender_ip = wanted;
        hdr.ethernet.destination = hdr.ethernet.source;
        hdr.ethernet.source = mac;
        std.egress_spec = std.ingress_port;
    }

    // Every host and the service address, on each switch that has hosts.
    @name(".neighbours")
    table neighbours {
        key = { hdr.arp.target_ip: exact @name("ip"); }
        actions = { answer; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ENTRIES;
    }

    apply {
        // A host that announces or probes for its own address would take a reply as a conflict.
        if (hdr.arp.formats == ETHERNET_AND_IPV4 && hdr.arp.operation == REQUEST
            && hdr.arp.sender_ip != 0 && hdr.arp.sender_ip != hdr.arp.target_ip) {
            neighbours.apply();
        }
    }
}
