// A patch panel for testing ports and P4Runtime: `wiring` alone decides where a frame goes.
// The other tables only count, and exist for their kinds of key.
#include <core.p4>
#include <v1model.p4>

const bit<9> CPU_PORT = 510;
const bit<16> ETHER_TYPE_GAUGE = 0x88b6;

@controller_header("packet_out")
header packet_out_t { bit<9> port; bit<7> spare; }
@controller_header("packet_in")
header packet_in_t { bit<7> spare; bit<9> port; }
header ethernet_t { bit<48> destination; bit<48> source; bit<16> ether_type; }
header gauge_t { bit<32> depth_in; bit<32> depth_out; }

struct headers_t { packet_out_t from_cpu; packet_in_t to_cpu; ethernet_t ethernet; gauge_t gauge; }
struct metadata_t {}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t std) {
    state start { transition select(std.ingress_port) { CPU_PORT: from_cpu; default: ethernet; } }
    state from_cpu { packet.extract(hdr.from_cpu); transition accept; }
    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) { ETHER_TYPE_GAUGE: gauge; default: accept; }
    }
    state gauge { packet.extract(hdr.gauge); transition accept; }
}

control Receive(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(4, CounterType.packets_and_bytes) marks;
    direct_counter(CounterType.packets_and_bytes) hits;

    action drop() { mark_to_drop(std); }
    action forward(bit<9> port) { std.egress_spec = port; }
    action flood(bit<16> group) { std.mcast_grp = group; }
    action mark(bit<2> index) { marks.count((bit<32>) index); }

    table wiring {
        key = { std.ingress_port: exact @name("port"); }
        actions = { forward; @tableonly flood; @defaultonly drop; }
        default_action = drop;
        size = 16;
    }
    table prefixes {
        key = { hdr.ethernet.destination: lpm @name("destination"); }
        actions = { mark; NoAction; }
        const default_action = NoAction;
        counters = hits;
    }
    table rules {
        key = {
            hdr.ethernet.source: ternary @name("source");
            hdr.ethernet.ether_type: range @name("type");
            std.ingress_port: optional @name("port");
        }
        actions = { mark; }
    }
    table fixed {
        key = {
            hdr.ethernet.ether_type: ternary @name("type");
            std.ingress_port: ternary @name("port");
        }
        actions = { mark; }
        const entries = { (0x1200 &&& 0xff00, _): mark(3); (0x1234, 1): mark(2); }
    }

    apply {
        if (hdr.from_cpu.isValid()) {
            std.egress_spec = hdr.from_cpu.port;
        } else {
            prefixes.apply();
            rules.apply();
            fixed.apply();
            wiring.apply();
        }
    }
}

control Transmit(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (std.egress_port == CPU_PORT) {
            hdr.to_cpu = { 0, std.ingress_port };
        }
        if (hdr.gauge.isValid()) {
            hdr.gauge = { (bit<32>) std.enq_qdepth, (bit<32>) std.deq_qdepth };
        }
    }
}

control Nothing(inout headers_t hdr, inout metadata_t meta) { apply {} }

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr.to_cpu); packet.emit(hdr.ethernet); packet.emit(hdr.gauge); }
}

V1Switch(Parse(), Nothing(), Receive(), Transmit(), Nothing(), Deparse()) main;
