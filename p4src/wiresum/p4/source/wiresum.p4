// The data plane: sums chunks on their way up a job's tree and multicasts results down it.
// docs/protocol.md gives the rules that these controls apply.
// To add a counter, see events.p4.

#include <core.p4>
#include <v1model.p4>

#include "sizes.p4"
#include "headers.p4"
#include "events.p4"
#include "parser.p4"
#include "checksums.p4"
#include "pool.p4"
#include "admission.p4"
#include "aggregation.p4"
#include "steering.p4"
#include "routing.p4"
#include "arp.p4"
#include "inspection.p4"
#include "replication.p4"
#include "marking.p4"

control Receive(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    Admission() admission;
    Aggregation() aggregation;
    Steering() steering;
    Routing() routing;
    Ranking() ranking;
    Arp() arp;
    Inspection() inspection;

    apply {
        mark_to_drop(std);
        port_received.count((bit<32>) std.ingress_port);
        if (hdr.packet_out.isValid()) {
            meta.next = Step.INSPECT;
        } else if (hdr.arp.isValid()) {
            arp.apply(hdr, std);
        } else if (hdr.ipv4.isValid()
                   || (hdr.ethernet.isValid() && hdr.ethernet.ether_type == ETHER_TYPE_PROBE)) {
            admission.apply(hdr, meta, std);
            if (meta.next == Step.AGGREGATE) {
                aggregation.apply(hdr, meta, std);
            }
            if (meta.next == Step.STEER) {
                steering.apply(hdr, meta, std);
            }
            if (meta.next == Step.ROUTE) {
                routing.apply(hdr, std);
            }
            if (hdr.wiresum.isValid()) {
                ranking.apply(hdr, meta);
            }
        } else if (std.parser_error != error.NoError) {
            record(0, DROPPED_MALFORMED);
        }
        if (meta.next == Step.INSPECT) {
            inspection.apply(hdr, std);
        }
    }
}

control Transmit(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    Replication() replication;
    Marking() marking;

    apply {
        bool wanted = true;
        if (meta.flooded) {
            replication.apply(hdr, meta, std, wanted);
        }
        if (wanted) {
            marking.apply(hdr, meta, std);
            port_sent.count((bit<32>) std.egress_port);
        } else {
            mark_to_drop(std);
        }
    }
}

// The controller reads the version here, and refuses to load a program of another.
#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)
@pkginfo(name="wiresum", version=TEXT_OF(PROTOCOL_VERSION))
V1Switch(Parse(), VerifyChecksums(), Receive(), Transmit(), UpdateChecksums(), Deparse()) main;
