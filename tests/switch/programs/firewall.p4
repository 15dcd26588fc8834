// A router with an access list: a header stack, every match kind, direct counters and multicast.
#include <core.p4>
#include <v1model.p4>

header ethernet_t { bit<48> destination; bit<48> source; bit<16> ether_type; }
header vlan_t { bit<4> flags; bit<12> id; bit<16> ether_type; }
header ipv4_t {
    bit<4> version; bit<4> words; bit<8> service; bit<16> length; bit<32> fragment;
    bit<8> ttl; bit<8> protocol; bit<16> checksum; bit<32> source; bit<32> destination;
}
header ipv6_t { bit<64> preamble; bit<128> source; bit<128> destination; }
header ports_t { bit<16> source; bit<16> destination; }
// Shows the test what the pipeline saw.
header report_t {
    bit<8> problem; bit<1> bad_checksum; bit<7> class; bit<16> replica;
    bit<8> instance_type; bit<16> length;
}

struct headers_t {
    report_t report; ethernet_t ethernet; vlan_t[3] vlans; ipv4_t ipv4; ipv6_t ipv6; ports_t ports;
}
struct metadata_t { bit<7> class; }
error { NotVersion4 }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            0x8100 &&& 0xefff: vlan;
            0x0800: ipv4;
            0x86dd: ipv6;
            default: accept;
        }
    }
    state vlan {
        packet.extract(hdr.vlans.next);
        transition select(hdr.vlans.last.ether_type) {
            0x8100: vlan;
            0x0800: ipv4;
            0x86dd: ipv6;
        }
    }
    state ipv4 {
        verify(packet.lookahead<bit<4>>() == 4, error.NotVersion4);
        packet.extract(hdr.ipv4);
        packet.advance((bit<32>) (hdr.ipv4.words - 5) * 32);
        transition select(hdr.ipv4.fragment[12:0], hdr.ipv4.protocol) {
            (0, 6): ports;
            (0, 16 .. 19): ports;
            default: accept;
        }
    }
    state ipv6 { packet.extract(hdr.ipv6); transition accept; }
    state ports { packet.extract(hdr.ports); transition accept; }
}

#define IPV4_CHECKSUM(ip) ip.isValid(), \
    { ip.version, ip.words, ip.service, ip.length, ip.fragment, ip.ttl, ip.protocol, ip.source, \
      ip.destination }, ip.checksum, HashAlgorithm.csum16

control Verify(inout headers_t hdr, inout metadata_t meta) {
    apply { verify_checksum(IPV4_CHECKSUM(hdr.ipv4)); }
}

control Filter(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    @name(".hits") direct_counter(CounterType.packets_and_bytes) hits;
    @name(".arrivals") counter(4, CounterType.packets_and_bytes) arrivals;

    @name(".deny") action deny() { mark_to_drop(std); exit; }
    @name(".classify") action classify(bit<7> class) { meta.class = class; }
    @name(".forward") action forward(bit<9> port) { std.egress_spec = port; }
    @name(".flood") action flood(bit<16> group) { std.mcast_grp = group; }
    @name(".untag") action untag() { hdr.vlans.pop_front(1); }
    @name(".tag") action tag(bit<12> id) {
        hdr.vlans.push_front(1);
        hdr.vlans[0] = { 0, id, hdr.ethernet.ether_type };
        hdr.ethernet.ether_type = 0x8100;
    }

    @name(".access") table access {
        key = {
            hdr.ipv4.source: ternary @name("source");
            hdr.ipv4.protocol: optional @name("protocol");
            hdr.ports.destination: range @name("port");
        }
        actions = { deny; classify; }
        default_action = classify(1);
        counters = hits;
        size = 32;
    }
    @name(".routes") table routes {
        key = { hdr.ipv4.destination: lpm @name("destination"); }
        actions = { forward; flood; }
        default_action = forward(1);
    }
    @name(".routes6") table routes6 {
        key = {
            std.ingress_port & 1: exact @name("side");
            hdr.ipv6.destination: lpm @name("destination");
        }
        actions = { forward; }
    }
    @name(".tagging") table tagging {
        key = {
            hdr.vlans[0].isValid(): exact @name("tagged");
            hdr.vlans[0].id: ternary @name("id");
        }
        actions = { tag; untag; NoAction; }
        const default_action = NoAction;
        const entries = {
            (true, 0 &&& 3): tag(7);
            (true, 0 &&& 1): untag();
            (false, _): tag(100);
        }
    }

    apply {
        std.egress_spec = 2;
        arrivals.count((bit<32>) std.ingress_port & 3);
        if (hdr.ipv4.isValid()) {
            access.apply();
            switch (routes.apply().action_run) {
                forward: { hdr.ipv4.ttl = hdr.ipv4.ttl |-| 1; }
                flood: { hdr.ethernet.destination = 0xffffffffffff; }
            }
        } else if (hdr.ipv6.isValid() && !routes6.apply().hit) {
            hdr.ipv6.setInvalid();
        }
        if (hdr.ethernet.isValid()) {
            tagging.apply();
        }
    }
}

control Report(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        bit<8> problem = 0;
        if (std.parser_error == error.PacketTooShort) { problem = 1; }
        if (std.parser_error == error.StackOutOfBounds) { problem = 2; }
        if (std.parser_error == error.NotVersion4) { problem = 3; }
        if (std.parser_error == error.NoMatch) { problem = 4; }
        hdr.report = {
            problem, std.checksum_error, meta.class, std.egress_rid,
            std.instance_type[7:0], std.packet_length[15:0]
        };
        if (std.egress_rid != 0 && std.egress_port == std.ingress_port) {
            mark_to_drop(std);
        }
    }
}

control Update(inout headers_t hdr, inout metadata_t meta) {
    apply { update_checksum(IPV4_CHECKSUM(hdr.ipv4)); }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

V1Switch(Parse(), Verify(), Filter(), Report(), Update(), Deparse()) main;
