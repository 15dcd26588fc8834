#include "tickets.p4"
#include "duplicates.p4"
#include "completion.p4"
#include "merging.p4"
#include "allocation.p4"
#include "storing.p4"
#include "eviction.p4"

// Takes a contribution through the steps of aggregation, and counts what became of it. The
// branches are the rows of the action table in docs/protocol.md. One packet in makes at most one
// out: it goes on to steering, unless it is dropped or stays in a slot.
control Aggregation(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    TicketLookup() ticket_lookup;
    DuplicateCheck() duplicate_check;
    Completion() completion;
    Merging() merging;
    Allocation() allocation;
    Storing() storing;
    Eviction() eviction;

    apply {
        job_t job = hdr.wiresum.job;
        ticket_t ticket;
        bool is_duplicate;
        bool completes;
        meta.next = Step.STEER;
        bit<32> index = meta.first_ticket + ((bit<32>) hdr.wiresum.sequence & meta.window_mask);
        if (index >= TICKETS) {
            return;
        }

        ticket_lookup.apply(hdr, index, ticket);
        if (!hdr.payload.isValid()) {
            return;  // A result from a host came only to close its ticket.
        }
        duplicate_check.apply(hdr, ticket, is_duplicate);
        if (ticket.is_ahead || is_duplicate) {
            record(job, ticket.is_ahead ? DROPPED_OLD : DROPPED_DUPLICATE);
            meta.next = Step.STOP;
            return;
        }

        completion.apply(hdr, meta, ticket, completes);
        if (ticket.has_slot) {
            merging.apply(hdr, meta, ticket);
            record(job, MERGED);
            if (completes) {
                free_slot(ticket.slot);
            } else {
                storing.apply(hdr, meta, std, ticket);
                meta.next = Step.STOP;
            }
        } else if (completes) {
            record(job, PASSED);
        } else {
            Grant grant;
            allocation.apply(job, meta, std.ingress_global_timestamp, grant, ticket.slot);
            if (grant == Grant.FREE_SLOT) {
                storing.apply(hdr, meta, std, ticket);
                add_held(job, 1);
                record(job, TAKEN);
                meta.next = Step.STOP;
            } else if (grant == Grant.VICTIMS_SLOT) {
                eviction.apply(hdr, meta, std, ticket);
                record(job, EVICTIONS_MADE);
                record(hdr.wiresum.job, EVICTIONS_SUFFERED);  // The packet is now the victim's.
            } else {
                record(job, BYPASSED);
            }
        }
    }
}
