#include "precedence.p4"

// A queue that is ordered by priority shows a packet only its equals, so the wait must tell.
const bit<32> YIELDING_MICROSECONDS = 1000;

// Marks a job's packets that leave a long queue behind. Marks survive merging and multicast.
//
// Where priorities meet, the lower ones are marked at a quarter of the threshold. A queue beyond
// the switch ignores priorities, so there the highest may also wait four times as long. The lower
// ones then send almost nothing for as long as the highest fills the link.
control Marking(inout headers_t hdr, in metadata_t meta, in standard_metadata_t std) {
    // When each port will have sent all that it was given. One thread serves a port's egress.
    @name(".drained_at") register<nanoseconds_t>(PORTS) drained_at;

    Precedence() precedence;

    bit<19> threshold = 0;
    nanoseconds_t byte_time = 0;
    nanoseconds_t longest_wait = 0;

    @name(".mark_above")
    action mark_above(bit<19> packets) {
        threshold = packets;
    }

    // For a port whose queue lies beyond the switch, as BMv2's does in the kernel's shaper.
    @name(".mark_by_rate")
    action mark_by_rate(bit<19> packets, bit<32> nanoseconds_per_byte, bit<32> nanoseconds) {
        threshold = packets;
        byte_time = (nanoseconds_t) nanoseconds_per_byte;
        longest_wait = (nanoseconds_t) nanoseconds;
    }

    // A port without an entry never marks.
    @name(".queues")
    table queues {
        key = { std.egress_port: exact @name("port"); }
        actions = { mark_above; mark_by_rate; @defaultonly NoAction; }
        const default_action = NoAction;
        size = PORTS;
    }

    apply {
        if (!queues.apply().hit) {
            return;
        }
        nanoseconds_t wait = 0;
        if (byte_time != 0) {
            nanoseconds_t now = (nanoseconds_t) std.egress_global_timestamp * 1000;
            nanoseconds_t drained;
            drained_at.read(drained, (bit<32>) std.egress_port);
            wait = drained |-| now;
            drained = now + wait;
            // The real queue drops what it cannot hold, so a flood is not remembered for ever.
            if (wait < longest_wait << 4) {
                drained = drained + (nanoseconds_t) std.packet_length * byte_time;
            }
            drained_at.write((bit<32>) std.egress_port, drained);
        }
        if (!hdr.wiresum.isValid()) {
            return;
        }
        Standing standing;
        precedence.apply(meta.queue_rank, std, standing);
        if (standing == Standing.BELOW) {
            threshold = threshold >> 2;
            longest_wait = longest_wait >> 2;
        } else if (standing == Standing.ABOVE) {
            longest_wait = longest_wait << 2;
        }
        bool is_long = std.deq_qdepth > threshold || wait > longest_wait;
        if (standing == Standing.BELOW && (is_long || std.deq_timedelta > YIELDING_MICROSECONDS)) {
            record(hdr.wiresum.job, YIELDED);
        }
        if (is_long) {
            hdr.wiresum.congested = 1;
            record(hdr.wiresum.job, MARKED);
        }
    }
}
