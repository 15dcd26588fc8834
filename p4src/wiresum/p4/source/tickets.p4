// A ticket follows one position in a job's window: the chunk that is there now, the ranks that have
// passed this switch for it, and its slot.
@name(".ticket_epoch") register<epoch_t>(TICKETS) ticket_epoch;
@name(".ticket_sequence") register<sequence_t>(TICKETS) ticket_sequence;
@name(".ticket_ranks") register<ranks_t>(TICKETS) ticket_ranks;
@name(".ticket_slot") register<bit<32>>(TICKETS) ticket_slot;

// A packet's ticket, as the steps of aggregation hand it on.
struct ticket_t {
    bit<32> index;
    bool is_ahead;  // It has moved on to a later chunk than the packet's.
    ranks_t passed;
    bool has_slot;
    bit<32> slot;
    ranks_t in_slot;  // If it has one, the ranks that are summed there.
}

action write_ticket(in bit<32> index, in epoch_t epoch, in sequence_t sequence, in ranks_t passed) {
    ticket_epoch.write(index, epoch);
    ticket_sequence.write(index, sequence);
    ticket_ranks.write(index, passed);
}

// Reads the packet's ticket. A newer chunk starts it afresh, and a result closes it to all
// ranks. Either frees the slot that it held.
control TicketLookup(in headers_t hdr, in bit<32> index, out ticket_t ticket) {
    apply {
        epoch_t epoch;
        sequence_t sequence;
        ticket.index = index;
        ticket_epoch.read(epoch, index);
        ticket_sequence.read(sequence, index);
        ticket_ranks.read(ticket.passed, index);
        ticket_slot.read(ticket.slot, index);
        bool is_result = !hdr.payload.isValid();
        ticket.is_ahead = epoch == hdr.wiresum.epoch && hdr.wiresum.sequence < sequence;

        // An eviction does not tell the victim's ticket, so only the slot knows whose it is.
        chunk_t held;
        read_chunk(ticket.slot, held);
        slot_ranks.read(ticket.in_slot, ticket.slot);
        ticket.has_slot = epoch != 0 && held.epoch == epoch && held.sequence == sequence
                          && (held.job == hdr.wiresum.job || epoch != hdr.wiresum.epoch);

        bool is_current = epoch == hdr.wiresum.epoch && sequence == hdr.wiresum.sequence;
        if (!ticket.is_ahead && (is_result || !is_current)) {
            if (ticket.has_slot) {
                free_slot(ticket.slot);
                record(held.job, RELEASED);
            }
            if (is_result) {
                write_ticket(index, hdr.wiresum.epoch, hdr.wiresum.sequence, ~(ranks_t) 0);
            }
            ticket.has_slot = false;
            ticket.passed = 0;
        }
    }
}
