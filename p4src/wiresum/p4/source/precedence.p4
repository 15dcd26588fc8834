enum bit<2> Standing { EQUAL = 0, ABOVE = 1, BELOW = 2 }

// A job that was seen at a port counts as present for so many more packets.
const bit<8> PRESENCE_PACKETS = 64;

// Gives a packet its job's priority on links.
control Ranking(in headers_t hdr, inout metadata_t meta) {
    @name(".precede")
    action precede(bit<32> priority) {
        meta.queue_rank = priority;
    }

    // A job without an entry has the lowest.
    @name(".link_priorities")
    table link_priorities {
        key = { hdr.wiresum.job: exact @name("job"); }
        actions = { precede; @defaultonly NoAction; }
        const default_action = NoAction;
        size = JOBS;
    }

    apply {
        meta.queue_flow = hdr.wiresum.job;
        link_priorities.apply();
    }
}

// Says how a priority stands among those that have lately left by a port.
control Precedence(in bit<32> own, in standard_metadata_t std, out Standing standing) {
    // For each port: the highest priority present, and how much longer it and any lower one are.
    @name(".top_priority") register<bit<32>>(PORTS) top_priority;
    @name(".top_presence") register<bit<8>>(PORTS) top_presence;
    @name(".lower_presence") register<bit<8>>(PORTS) lower_presence;

    apply {
        bit<32> port = (bit<32>) std.egress_port;
        bit<32> top;
        bit<8> top_left;
        bit<8> lower_left;
        top_priority.read(top, port);
        top_presence.read(top_left, port);
        lower_presence.read(lower_left, port);
        if (own < top && top_left != 0) {
            standing = Standing.BELOW;
            top_presence.write(port, top_left - 1);
            lower_presence.write(port, PRESENCE_PACKETS);
        } else {
            if (own > top) {
                lower_left = top_left;
            } else if (own < top) {
                lower_left = 0;
            }
            standing = lower_left != 0 ? Standing.ABOVE : Standing.EQUAL;
            top_priority.write(port, own);
            top_presence.write(port, PRESENCE_PACKETS);
            lower_presence.write(port, lower_left |-| 1);
        }
    }
}
