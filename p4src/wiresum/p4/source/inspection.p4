// P4Runtime cannot reach registers, so the controller asks by packet-out. A reply repeats the
// request's operation, tag and index, and its payload.

// Sends the payload, a frame, out of port `index`, with no reply. A frame of ETHER_TYPE_PROBE
// that arrives by a trunk comes to the controller as this operation, with its port in `index`.
const bit<8> SEND_FRAME = 1;
// Replies with `held` and `last_evictor` for `job`, and `in_use` and `ever_used` for the pool.
const bit<8> READ_POOL = 2;
// As READ_POOL, and with the `job`, `epoch`, `sequence`, `ranks` and `age` of slot `index`.
// Epoch 0 means that it is free. Slots from `ever_used` up are all free.
const bit<8> READ_SLOT = 3;
// Frees slot `index` if `job` holds it, then replies as READ_SLOT.
const bit<8> FREE_SLOT = 4;

control Inspection(inout headers_t hdr, inout standard_metadata_t std) {
    action reply(in bit<8> operation, in bit<32> tag, in bit<32> index) {
        hdr.packet_in = { operation, tag, index, 0, 0, 0, 0, 0, 0, 0, 0, 0 };
        std.egress_spec = CPU_PORT;
    }

    apply {
        if (!hdr.packet_out.isValid()) {
            reply(SEND_FRAME, 0, (bit<32>) std.ingress_port);
            return;
        }
        bit<8> operation = hdr.packet_out.operation;
        bit<32> index = hdr.packet_out.index;
        bit<32> job = (bit<32>) hdr.packet_out.job;
        if (operation == SEND_FRAME) {
            if (index < (bit<32>) CPU_PORT) {
                std.egress_spec = (port_t) index;
            }
            return;
        }

        reply(operation, hdr.packet_out.tag, index);
        if (operation != READ_POOL && operation != READ_SLOT && operation != FREE_SLOT) {
            mark_to_drop(std);
        } else if (operation != READ_POOL && index < SLOTS) {
            chunk_t stored;
            microseconds_t touched;
            read_chunk(index, stored);
            slot_time.read(touched, index);
            if (stored.epoch != 0 && operation == FREE_SLOT && stored.job == hdr.packet_out.job) {
                free_slot(index);
            } else if (stored.epoch != 0) {
                hdr.packet_in.job = stored.job;
                hdr.packet_in.epoch = stored.epoch;
                hdr.packet_in.sequence = (bit<64>) stored.sequence;
                slot_ranks.read(hdr.packet_in.ranks, index);
                hdr.packet_in.age = std.ingress_global_timestamp - touched;
            }
        }
        if (job < JOBS) {
            slots_held.read(hdr.packet_in.held, job);
            last_evictor.read(hdr.packet_in.last_evictor, job);
        }
        bit<32> free;
        free_count.read(free, 0);
        ever_used.read(hdr.packet_in.ever_used, 0);
        hdr.packet_in.in_use = hdr.packet_in.ever_used - free;
    }
}
