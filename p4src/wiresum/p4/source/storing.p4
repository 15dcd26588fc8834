#define STORE_FIELD(type, cell, field) cell.write(ticket.slot, field);
#define STORE_WORD(B, W) slot_words.write(WORD_INDEX(ticket.slot, B, W), WORD(B, W));

// Writes the packet into its ticket's slot, where it waits for the remaining ranks.
control Storing(in headers_t hdr, in metadata_t meta, in standard_metadata_t std,
                in ticket_t ticket) {
    apply {
        EACH_SLOT_FIELD(STORE_FIELD)
        store_flags(ticket.slot, hdr.wiresum.for_owner, hdr.wiresum.congested);
        EACH_WORD(STORE_WORD)
        slot_time.write(ticket.slot, std.ingress_global_timestamp);
        ticket_slot.write(ticket.index, ticket.slot);
    }
}
