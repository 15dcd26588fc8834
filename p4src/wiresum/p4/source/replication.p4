// Finishes one copy of a packet that floods a job's tree, or says that it is not wanted.
control Replication(inout headers_t hdr, in metadata_t meta, in standard_metadata_t std,
                    inout bool wanted) {
    @name(".deliver")
    action deliver(mac_t mac, bit<32> ip, bit<16> udp_port) {
        address_to_worker(hdr, ip, udp_port);
        hdr.ethernet.destination = mac;
    }

    // The domains attached to this switch. A domain's instance is its number plus one, and its one
    // copy goes to the rank that `local` picks.
    @name(".replicas")
    table replicas {
        key = {
            hdr.wiresum.job: exact @name("job");
            std.egress_rid: exact @name("instance");
            hdr.wiresum.target_local: exact @name("local");
        }
        actions = { deliver; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ADDRESSES;
    }

    apply {
        if (std.egress_rid == 0) {
            wanted = meta.completed_here || std.egress_port != std.ingress_port;
        } else if (hdr.wiresum.by_switch == 0
                   && std.egress_rid == (bit<16>) hdr.wiresum.source + 1) {
            wanted = false;
        } else if (!replicas.apply().hit) {
            record(hdr.wiresum.job, DROPPED_NO_ROUTE);
            wanted = false;
        }
    }
}
