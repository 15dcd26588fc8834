// Notes the packet's ranks on its ticket, and says whether they are the last from below.
control Completion(in headers_t hdr, inout metadata_t meta, inout ticket_t ticket,
                   out bool completes) {
    @name(".await_ranks")
    action await_ranks(ranks_t ranks) {
        meta.ranks_below = ranks;
    }

    // The ranks below this switch, for each tree of a job that has tickets here.
    @name(".subtrees")
    table subtrees {
        key = {
            hdr.wiresum.job: exact @name("job");
            meta.stripe: exact @name("stripe");
        }
        actions = { await_ranks; @defaultonly NoAction; }
        const default_action = NoAction;
        size = ENTRIES;
    }

    apply {
        ticket.passed = ticket.passed | hdr.wiresum.ranks;
        write_ticket(ticket.index, hdr.wiresum.epoch, hdr.wiresum.sequence, ticket.passed);
        subtrees.apply();
        if (hdr.wiresum.for_owner == 1) {
            meta.ranks_below = meta.ranks_below & ~((ranks_t) 1 << hdr.wiresum.target);
        }
        completes = meta.ranks_below & ~ticket.passed == 0;
    }
}
