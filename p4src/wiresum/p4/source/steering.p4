// Makes a packet come from the service address, which is all that a worker's socket accepts.
action address_to_worker(inout headers_t hdr, in bit<32> ip, in bit<16> udp_port) {
    hdr.ethernet.source = hdr.ethernet.destination;
    hdr.ipv4.source = hdr.ipv4.destination;
    hdr.ipv4.destination = ip;
    hdr.udp.source = SERVICE_PORT;
    hdr.udp.destination = udp_port;
}

// Sends a job's packet up its tree, along all of it, or to one rank. It runs after any swap,
// so a victim's sum follows the victim's tree.
control Steering(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    bool is_root = false;
    port_t uplink = 0;
    bit<16> tree_group = 0;
    ranks_t whole_job = 0;

    // `group` has one replica for each of the tree's ports to another switch, the parent
    // included, with instance 0; and one for each domain attached here, with instance domain + 1.
    @name(".branch")
    action branch(port_t parent, bit<16> group) {
        uplink = parent;
        tree_group = group;
    }

    @name(".root")
    action root(ranks_t ranks, bit<16> group) {
        is_root = true;
        whole_job = ranks;
        tree_group = group;
    }

    // One entry on each switch of each of the job's trees.
    @name(".trees")
    table trees {
        key = {
            hdr.wiresum.job: exact @name("job");
            hdr.wiresum.epoch: exact @name("epoch");
            meta.stripe: exact @name("stripe");
        }
        actions = { branch; root; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ENTRIES;
    }

    @name(".address")
    action address(bit<32> ip, bit<16> udp_port) {
        address_to_worker(hdr, ip, udp_port);
        meta.next = Step.ROUTE;
    }

    // Every rank of the job, on each root and on each switch where one of its ranks attaches.
    // `local` runs up to the size of the job's largest domain, and wraps round in smaller ones.
    @name(".directory")
    table directory {
        key = {
            hdr.wiresum.job: exact @name("job");
            hdr.wiresum.target: exact @name("domain");
            hdr.wiresum.target_local: exact @name("local");
        }
        actions = { address; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ADDRESSES;
    }

    apply {
        job_t job = hdr.wiresum.job;
        hdr.udp.checksum = 0;
        meta.next = Step.STOP;
        if (hdr.payload.isValid() || hdr.wiresum.to_all == 1) {
            if (!trees.apply().hit) {
                record(job, DROPPED_NO_ROUTE);
                return;
            }
            if (hdr.payload.isValid() && is_root && hdr.wiresum.ranks == whole_job) {
                hdr.wiresum.kind = KIND_RESULT;
                hdr.wiresum.to_all = 1;
                hdr.wiresum.by_switch = 1;
                meta.completed_here = true;
                record(job, COMPLETED);
            }
            if (hdr.wiresum.to_all == 1) {
                std.mcast_grp = tree_group;
                meta.flooded = true;
                hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
                return;
            }
            if (!is_root) {
                std.egress_spec = uplink;
                hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
                return;
            }
            record(job, SENT_TO_OWNER);
        }
        if (!directory.apply().hit) {
            record(job, DROPPED_NO_ROUTE);
        }
    }
}
