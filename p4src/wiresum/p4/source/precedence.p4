enum bit<2> Standing { EQUAL = 0, ABOVE = 1, BELOW = 2 }

// A job that was seen at a port counts as present for so many more packets.
const bit<8> PRESENCE_PACKETS = 64;

// Says how a packet's job stands among those that have lately waited at its port.
control Precedence(in headers_t hdr, in standard_metadata_t std, out Standing standing) {
    // For each port: the highest priority present, and how much longer it and any lower one are.
    @name(".top_priority") register<bit<32>>(PORTS) top_priority;
    @name(".top_presence") register<bit<8>>(PORTS) top_presence;
    @name(".lower_presence") register<bit<8>>(PORTS) lower_presence;

    bit<32> own = 0;

    @name(".precede")
    action precede(bit<32> priority) {
        own = priority;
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
        bit<32> port = (bit<32>) std.egress_port;
        bit<32> top;
        bit<8> top_left;
        bit<8> lower_left;
        link_priorities.apply();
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
