// Decides whether an IPv4 packet or a probe may go on, and finds its job. Changes no switch state.
control Admission(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    bit<32> service = 0;
    ranks_t behind_port = 0;

    // `stale_after` is the idle time, in microseconds, after which any job may take a slot.
    @name(".configure")
    action configure(bit<32> service_ip, bit<32> slots, microseconds_t stale_after) {
        service = service_ip;
        meta.pool_slots = slots;
        meta.stale_after = stale_after;
    }

    // Has no entries: the controller sets the default action.
    @name(".settings")
    table settings {
        actions = { configure; }
        default_action = configure(0, 0, 0);
    }

    @name(".trust")
    action trust() { }

    // The ports that lead to other switches.
    @name(".trunks")
    table trunks {
        key = { std.ingress_port: exact @name("port"); }
        actions = { trust; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PORTS;
    }

    // A job with several trees sends a chunk along tree `sequence & stripe_mask`.
    @name(".forward_only")
    action forward_only(bit<8> stripe_mask) {
        meta.stripe = (bit<8>) hdr.wiresum.sequence & stripe_mask;
    }

    // The job owns tickets `first_ticket` to `first_ticket + lane_mask`, one for each position in
    // its window.
    @name(".aggregate")
    action aggregate(bit<8> stripe_mask, bit<32> first_ticket, bit<32> lane_mask,
                     bit<32> priority, bit<32> quota, bit<32> guarantee) {
        meta.stripe = (bit<8>) hdr.wiresum.sequence & stripe_mask;
        meta.has_tickets = true;
        meta.first_ticket = first_ticket;
        meta.window_mask = lane_mask;
        meta.priority = priority;
        meta.quota = quota;
        meta.guarantee = guarantee;
    }

    // One entry on each switch of the job's tree.
    @name(".jobs")
    table jobs {
        key = {
            hdr.wiresum.job: exact @name("job");
            hdr.wiresum.epoch: exact @name("epoch");
        }
        actions = { aggregate; forward_only; @defaultonly NoAction; }
        const default_action = NoAction;
        size = JOBS;
    }

    // `ranks` may contribute through the port: none, where it leads to the parent.
    @name(".admit")
    action admit(ranks_t ranks) {
        behind_port = ranks;
    }

    // One entry for each port of the job's tree: to a host, a child or the parent.
    @name(".members")
    table members {
        key = {
            hdr.wiresum.job: exact @name("job");
            std.ingress_port: exact @name("port");
        }
        actions = { admit; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ENTRIES;
    }

    apply {
        job_t job = JOB_OF(hdr);
        bool is_probe = !hdr.ipv4.isValid();
        settings.apply();
        if (!is_probe && (std.parser_error != error.NoError || std.checksum_error == 1
                          || hdr.ipv4.version != 4 || hdr.ipv4.header_words < 5)) {
            record(job, DROPPED_MALFORMED);
        } else if (!is_probe && hdr.ipv4.ttl <= 1) {
            record(job, DROPPED_NO_ROUTE);
        } else if (is_probe || hdr.ipv4.source == service) {
            // No host may send these: a probe costs the controller time, and workers trust
            // whatever comes from the service address.
            if (!trunks.apply().hit) {
                record(job, DROPPED_NOT_MEMBER);
            } else if (is_probe) {
                meta.next = Step.INSPECT;
            } else {
                meta.next = Step.ROUTE;
            }
        } else if (!hdr.wiresum.isValid()) {
            meta.next = Step.ROUTE;
        } else if (hdr.ipv4.destination != service || hdr.udp.destination != SERVICE_PORT
                   || hdr.wiresum.version != PROTOCOL_VERSION || (bit<32>) job >= JOBS
                   || std.packet_length != (bit<32>) hdr.ipv4.length + 14
                   || hdr.udp.length != hdr.ipv4.length - 20
                   || hdr.ipv4.flags & MORE_FRAGMENTS != 0) {
            record(job, DROPPED_MALFORMED);
        } else if (!jobs.apply().hit) {
            record(job, DROPPED_UNKNOWN_JOB);
        } else if (!members.apply().hit) {
            record(job, DROPPED_NOT_MEMBER);
        } else if (!hdr.payload.isValid()) {
            // A result made on a host may leave pieces of its chunk behind in slots.
            bool ends_chunk = hdr.wiresum.kind == KIND_RESULT && hdr.wiresum.to_all == 1
                              && hdr.wiresum.by_switch == 0;
            meta.next = ends_chunk && meta.has_tickets ? Step.AGGREGATE : Step.STEER;
        } else if (hdr.ipv4.length != CONTRIBUTION_IP_BYTES || hdr.wiresum.ranks == 0
                   || (hdr.wiresum.host_flags ++ hdr.wiresum.repair ++ hdr.wiresum.by_switch
                       ++ hdr.wiresum.to_all) != 0) {
            record(job, DROPPED_MALFORMED);
        } else if (hdr.wiresum.ranks & ~behind_port != 0) {
            record(job, DROPPED_NOT_MEMBER);
        } else if (meta.has_tickets) {
            meta.next = Step.AGGREGATE;
        } else {
            record(job, BYPASSED);
            meta.next = Step.STEER;
        }
    }
}
