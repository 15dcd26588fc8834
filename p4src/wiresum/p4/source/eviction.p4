#define SWAP_FIELD(type, cell, field) \
    { type held; cell.read(held, ticket.slot); STORE_FIELD(type, cell, field) field = held; }
#define SWAP_WORD(B, W) \
    slot_words.read(meta.word, WORD_INDEX(ticket.slot, B, W)); \
    STORE_WORD(B, W) \
    WORD(B, W) = meta.word;

// Swaps the packet with the contents of a victim's slot. The packet leaves as the victim's partial
// sum, with nothing of the preemptor's, so no values are lost.
control Eviction(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std,
                 in ticket_t ticket) {
    apply {
        job_t preemptor = hdr.wiresum.job;
        flags_t victims;
        read_flags(ticket.slot, victims);
        store_flags(ticket.slot, hdr.wiresum.for_owner, hdr.wiresum.congested);
        hdr.wiresum.for_owner = victims.for_owner;
        hdr.wiresum.congested = victims.congested;
        EACH_SLOT_FIELD(SWAP_FIELD)
        EACH_WORD(SWAP_WORD)
        slot_time.write(ticket.slot, std.ingress_global_timestamp);
        ticket_slot.write(ticket.index, ticket.slot);
        hdr.ipv4.ttl = FRESH_TTL;

        add_held(preemptor, 1);
        add_held(hdr.wiresum.job, ONE_FEWER);
        last_evictor.write((bit<32>) hdr.wiresum.job, preemptor);
    }
}
