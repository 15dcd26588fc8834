// Forwards ordinary IPv4, and a job's packets once they are addressed to a worker.
control Routing(inout headers_t hdr, inout standard_metadata_t std) {
    @name(".to_switch")
    action to_switch(port_t port) {
        std.egress_spec = port;
    }

    @name(".to_host")
    action to_host(port_t port, mac_t mac) {
        std.egress_spec = port;
        hdr.ethernet.destination = mac;
    }

    @name(".routes")
    table routes {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { to_switch; to_host; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ENTRIES;
    }

    apply {
        if (!routes.apply().hit) {
            record(JOB_OF(hdr), DROPPED_NO_ROUTE);
        } else if (hdr.ipv4.header_words == 5) {
            // Options are not parsed, so a header that has them must stay as it is.
            hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
        }
    }
}
