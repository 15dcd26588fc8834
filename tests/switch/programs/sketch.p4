// Counts flows in a count-min sketch and spreads them over ports: hashes, registers, and
// arithmetic that is signed, saturating, wide or off the byte grid.
#include <core.p4>
#include <v1model.p4>

header flow_t { bit<3> kind; bit<13> tenant; bit<32> source; bit<16> port; bit<16> check; }
header sample_t {
    bit<5> shift; bit<131> a; bit<3> spare; bit<64> b; int<13> c; int<64> d; bit<448> e;
}
header estimate_t {
    bit<32> count; bit<16> folded; bit<32> partial; bit<48> plain; bit<8> order;
    int<16> drift; int<72> product; bit<128> square;
}
struct headers_t { estimate_t estimate; flow_t flow; sample_t sample; }
struct metadata_t { bit<448> previous; }

#define FLOW { hdr.flow.tenant, hdr.flow.source, hdr.flow.port }
#define FLOW_CHECK hdr.flow.isValid(), \
    { hdr.flow.kind, hdr.flow.tenant, 8w17, hdr.flow.port }, hdr.flow.check, HashAlgorithm.csum16

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.flow);
        transition select(hdr.flow.kind) { 0: accept; default: sample; }
    }
    state sample { packet.extract(hdr.sample); transition accept; }
}

control Verify(inout headers_t hdr, inout metadata_t meta) { apply { } }

control Row(in headers_t hdr, inout bit<32> least)(HashAlgorithm algorithm) {
    register<bit<32>>(72) cells;
    apply {
        bit<32> index;
        bit<32> count;
        hash(index, algorithm, 32w5, FLOW, 32w67);
        cells.read(count, index);
        cells.write(index, count + 1);
        least = count < least ? count : least;
    }
}

control Measure(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    Row(HashAlgorithm.crc16) first;
    Row(HashAlgorithm.crc32) second;
    register<bit<448>>(4) totals;
    register<bit<131>>(1) largest;

    @name(".blend") action blend(bit<131> salt, bit<8> places) {
        hdr.sample.a = (hdr.sample.a ^ salt) - (salt >> places);
        hdr.sample.b = hdr.sample.a[100:37] |+| hdr.sample.b;
    }
    @name(".turn") action turn() {
        hdr.sample.e = hdr.sample.e << hdr.sample.b[7:0] | hdr.sample.e >> hdr.sample.shift;
        hdr.sample.c = hdr.sample.c < 0 ? -hdr.sample.c : hdr.sample.c >> 2;
    }
    @name(".add_lanes") action add_lanes() {
        const bit<448> TOPS = (bit<448>) ((((1 << 448) - 1) / 0xffffffff) << 31);
        hdr.sample.e = ((hdr.sample.e & ~TOPS) + (meta.previous & ~TOPS))
                       ^ ((hdr.sample.e ^ meta.previous) & TOPS);
    }
    @name(".treatments") table treatments {
        key = { hdr.flow.kind: exact @name("kind"); }
        actions = { blend; turn; add_lanes; }
    }

    apply {
        if (!hdr.flow.isValid()) {
            mark_to_drop(std);
            return;
        }
        hdr.estimate.setValid();
        hdr.estimate.count = 0xffffffff;
        first.apply(hdr, hdr.estimate.count);
        second.apply(hdr, hdr.estimate.count);
        hash(std.egress_spec, HashAlgorithm.csum16, 9w1, FLOW, 9w3);
        hash(hdr.estimate.folded, HashAlgorithm.xor16, 16w0, FLOW, 32w0x10000);
        hash(hdr.estimate.plain, HashAlgorithm.identity, 48w9, FLOW, 48w0xffffffffffc5);
        if (!hdr.sample.isValid()) {
            return;
        }
        bit<131> record;
        largest.read(record, 0);
        largest.write(0, hdr.sample.a > record ? hdr.sample.a : record - (record >> 3));
        totals.read(meta.previous, hdr.flow.source & 3);
        totals.write(hdr.flow.source & 3, meta.previous + hdr.sample.e);
        hdr.estimate.order = (bit<1>) (hdr.sample.a <= record)
                             ++ (bit<1>) (hdr.sample.d < (int<64>) hdr.sample.c)
                             ++ (bit<1>) (hdr.sample.b >= 0x8000000000000000)
                             ++ (bit<1>) (hdr.sample.e == 0) ++ hdr.sample.e[66:63];
        hdr.estimate.drift = (int<16>) hdr.sample.c |-| (int<16>) hdr.flow.port;
        hdr.estimate.product = (int<72>) hdr.sample.d * (int<72>) hdr.sample.c >> hdr.sample.shift;
        hdr.estimate.square = hdr.sample.a[127:0] * (hdr.sample.b ++ hdr.sample.b);
        hdr.sample.d = hdr.sample.d |+| (hdr.sample.d >> hdr.sample.shift);
        treatments.apply();
        if (hdr.flow.kind == 7) {
            std.mcast_grp = 1;
        }
    }
}

control Stamp(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        // No replica may see what another wrote.
        if (std.egress_rid != 0) {
            hdr.sample.e = hdr.sample.e - meta.previous + (bit<448>) std.egress_rid;
        }
    }
}

control Update(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum_with_payload(FLOW_CHECK);
        // Without a sample, BMv2 closes up the remaining fields.
        update_checksum(true, { hdr.flow.kind, hdr.sample.a, hdr.flow.port, hdr.sample.e },
                        hdr.estimate.partial, HashAlgorithm.crc32);
    }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}

V1Switch(Parse(), Verify(), Measure(), Stamp(), Update(), Deparse()) main;
