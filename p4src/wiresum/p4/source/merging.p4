// Without their top bits, lanes cannot carry into each other. XOR then restores those bits.
#define ADD_WORD(B, W) \
    slot_words.read(meta.word, WORD_INDEX(ticket.slot, B, W)); \
    WORD(B, W) = ((WORD(B, W) & ~LANE_TOPS) + (meta.word & ~LANE_TOPS)) \
                 ^ ((WORD(B, W) ^ meta.word) & LANE_TOPS);

// Keeps the larger exponent. A saturating subtraction does that without a branch.
#define MERGE_EXPONENT(B) \
    slot_exponent##B.read(exponent, ticket.slot); \
    hdr.wiresum.exponent##B = hdr.wiresum.exponent##B + (exponent |-| hdr.wiresum.exponent##B);

// Adds the partial sum in the ticket's slot to the packet. The slot stays as it is.
control Merging(inout headers_t hdr, inout metadata_t meta, in ticket_t ticket) {
    apply {
        bit<32> check;
        flags_t flags;
        bit<8> exponent;
        slot_check.read(check, ticket.slot);
        read_flags(ticket.slot, flags);
        hdr.wiresum.ranks = hdr.wiresum.ranks | ticket.in_slot;
        hdr.wiresum.payload_check = hdr.wiresum.payload_check + check;
        hdr.wiresum.congested = hdr.wiresum.congested | flags.congested;
        EACH_EXPONENT(MERGE_EXPONENT)
        EACH_WORD(ADD_WORD)
    }
}
