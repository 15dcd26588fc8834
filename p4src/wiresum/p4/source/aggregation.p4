#include "allocation.p4"

#define WORD_INDEX(B, W) (slot * WORDS + (B * WORDS_PER_BLOCK + W))
#define WORD(B, W) hdr.payload.word##B##W

// Without their top bits, lanes cannot carry into each other. XOR then restores those bits.
#define ADD_WORD(B, W) \
    slot_words.read(word, WORD_INDEX(B, W)); \
    WORD(B, W) = ((WORD(B, W) & ~LANE_TOPS) + (word & ~LANE_TOPS)) \
                 ^ ((WORD(B, W) ^ word) & LANE_TOPS);
#define STORE_WORD(B, W) slot_words.write(WORD_INDEX(B, W), WORD(B, W));
#define SWAP_WORD(B, W) \
    slot_words.read(word, WORD_INDEX(B, W)); \
    STORE_WORD(B, W) \
    WORD(B, W) = word;

#define LOAD_EXPONENT(B) hdr.wiresum.exponent##B = STORED_EXPONENT(stored, B);
#define MERGE_EXPONENT(B) \
    hdr.wiresum.exponent##B = hdr.wiresum.exponent##B \
                              + (STORED_EXPONENT(stored, B) |-| hdr.wiresum.exponent##B);
#define APPEND_EXPONENT(B) ++ hdr.wiresum.exponent##B

// Applies the action table of docs/protocol.md. One packet in makes at most one out.
control Aggregation(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t std) {
    // A ticket follows one lane of a job's window.
    @name(".ticket_epoch") register<epoch_t>(TICKETS) ticket_epoch;
    @name(".ticket_sequence") register<sequence_t>(TICKETS) ticket_sequence;
    @name(".ticket_ranks") register<ranks_t>(TICKETS) ticket_ranks;
    @name(".ticket_slot") register<bit<32>>(TICKETS) ticket_slot;

    Allocation() allocation;

    bit<32> ticket = meta.first_ticket + (hdr.wiresum.sequence[31:0] & meta.lane_mask);
    bit<32> slot;
    partial_t stored;
    word_t word;
    ranks_t below = 0;

    @name(".await_ranks")
    action await_ranks(ranks_t ranks) {
        below = ranks;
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

    action write_ticket(in ranks_t ranks) {
        ticket_epoch.write(ticket, hdr.wiresum.epoch);
        ticket_sequence.write(ticket, hdr.wiresum.sequence);
        ticket_ranks.write(ticket, ranks);
    }

    action add_slot_to_packet() {
        hdr.wiresum.ranks = hdr.wiresum.ranks | stored.ranks;
        hdr.wiresum.payload_check = hdr.wiresum.payload_check + stored.check;
        hdr.wiresum.congested = hdr.wiresum.congested | stored.details[72:72];
        EACH_EXPONENT(MERGE_EXPONENT)
        EACH_WORD(ADD_WORD)
    }

    action store_header() {
        slot_job.write(slot, hdr.wiresum.job);
        slot_epoch.write(slot, hdr.wiresum.epoch);
        slot_sequence.write(slot, hdr.wiresum.sequence);
        slot_ranks.write(slot, hdr.wiresum.ranks);
        slot_check.write(slot, hdr.wiresum.payload_check);
        slot_details.write(slot, hdr.wiresum.congested ++ meta.stripe ++ hdr.wiresum.source
                                 ++ hdr.wiresum.target EACH_EXPONENT(APPEND_EXPONENT));
        slot_time.write(slot, std.ingress_global_timestamp);
        ticket_slot.write(ticket, slot);
    }

    action store_packet() {
        store_header();
        EACH_WORD(STORE_WORD)
    }

    // The packet leaves as the victim's partial sum, with nothing of the preemptor's.
    action swap_packet_with_slot() {
        store_header();
        EACH_WORD(SWAP_WORD)
        hdr.ipv4.ttl = FRESH_TTL;
        hdr.wiresum.job = stored.job;
        hdr.wiresum.epoch = stored.epoch;
        hdr.wiresum.sequence = stored.sequence;
        hdr.wiresum.ranks = stored.ranks;
        hdr.wiresum.payload_check = stored.check;
        hdr.wiresum.congested = stored.details[72:72];
        meta.stripe = stored.details[71:64];
        hdr.wiresum.source = stored.details[63:56];
        hdr.wiresum.target = stored.details[55:48];
        EACH_EXPONENT(LOAD_EXPONENT)
    }

    apply {
        job_t job = hdr.wiresum.job;
        meta.next = Step.STEER;
        if (ticket >= TICKETS) {
            return;
        }

        epoch_t epoch;
        sequence_t sequence;
        ranks_t passed;
        ticket_epoch.read(epoch, ticket);
        ticket_sequence.read(sequence, ticket);
        ticket_ranks.read(passed, ticket);
        ticket_slot.read(slot, ticket);
        bool is_result = !hdr.payload.isValid();
        if (epoch == hdr.wiresum.epoch && hdr.wiresum.sequence < sequence) {
            if (!is_result) {
                record(job, DROPPED_OLD);
                meta.next = Step.STOP;
            }
            return;
        }

        // An eviction does not tell the victim's ticket, so only the slot knows whose it is.
        read_partial(slot, stored);
        bool holds_slot = epoch != 0 && stored.epoch == epoch && stored.sequence == sequence
                          && (stored.job == job || epoch != hdr.wiresum.epoch);
        if (is_result || epoch != hdr.wiresum.epoch || sequence != hdr.wiresum.sequence) {
            if (holds_slot) {
                free_slot(slot);
                record(stored.job, RELEASED);
            }
            holds_slot = false;
            passed = 0;
        }
        if (is_result) {
            write_ticket(~(ranks_t) 0);
            return;
        }
        if (hdr.wiresum.ranks & passed != 0
            || (holds_slot && hdr.wiresum.ranks & stored.ranks != 0)) {
            record(job, DROPPED_DUPLICATE);
            meta.next = Step.STOP;
            return;
        }

        passed = passed | hdr.wiresum.ranks;
        write_ticket(passed);
        subtrees.apply();
        bool completes = below & ~passed == 0;
        if (holds_slot) {
            add_slot_to_packet();
            record(job, MERGED);
            if (completes) {
                free_slot(slot);
            } else {
                store_packet();
                meta.next = Step.STOP;
            }
        } else if (completes) {
            record(job, PASSED);
        } else {
            Grant grant;
            allocation.apply(job, meta, std.ingress_global_timestamp, grant, slot);
            if (grant == Grant.FREE_SLOT) {
                store_packet();
                add_held(job, 1);
                record(job, TAKEN);
                meta.next = Step.STOP;
            } else if (grant == Grant.VICTIMS_SLOT) {
                read_partial(slot, stored);
                swap_packet_with_slot();
                add_held(job, 1);
                add_held(stored.job, ONE_FEWER);
                last_evictor.write((bit<32>) stored.job, job);
                record(job, EVICTIONS_MADE);
                record(stored.job, EVICTIONS_SUFFERED);
            } else {
                record(job, BYPASSED);
            }
        }
    }
}
