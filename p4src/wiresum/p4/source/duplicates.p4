// Two sums may merge only if they share no rank, so a rank passes a switch once for each chunk.
control DuplicateCheck(in headers_t hdr, in ticket_t ticket, out bool is_duplicate) {
    apply {
        is_duplicate = hdr.wiresum.ranks & ticket.passed != 0
                       || (ticket.has_slot && hdr.wiresum.ranks & ticket.in_slot != 0);
    }
}
