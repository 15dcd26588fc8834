// Marks a job's packets that leave a long queue behind. Marks survive merging and multicast.
control Marking(inout headers_t hdr, in standard_metadata_t std) {
    bit<19> threshold = 0;

    @name(".mark_above")
    action mark_above(bit<19> packets) {
        threshold = packets;
    }

    // A port without an entry never marks.
    @name(".queues")
    table queues {
        key = { std.egress_port: exact @name("port"); }
        actions = { mark_above; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PORTS;
    }

    apply {
        if (hdr.wiresum.isValid() && queues.apply().hit && std.deq_qdepth > threshold) {
            hdr.wiresum.congested = 1;
            record(hdr.wiresum.job, MARKED);
        }
    }
}
