// The shared slots and their free list. All-zero registers are a valid, empty pool.
// Only ingress touches them, because BMv2 runs egress on several threads.

@name(".slot_epoch") register<epoch_t>(SLOTS) slot_epoch;  // 0 in a free slot.
@name(".slot_job") register<job_t>(SLOTS) slot_job;
@name(".slot_sequence") register<sequence_t>(SLOTS) slot_sequence;
@name(".slot_ranks") register<ranks_t>(SLOTS) slot_ranks;
@name(".slot_check") register<bit<32>>(SLOTS) slot_check;
@name(".slot_details") register<bit<73>>(SLOTS) slot_details;
@name(".slot_time") register<microseconds_t>(SLOTS) slot_time;
@name(".slot_words") register<word_t>(SLOTS * WORDS) slot_words;

// Slots from `ever_used` up have never been taken. Those given back wait on a stack.
@name(".ever_used") register<bit<32>>(1) ever_used;
@name(".free_count") register<bit<32>>(1) free_count;
@name(".free_stack") register<bit<32>>(SLOTS) free_stack;

@name(".slots_held") register<bit<32>>(JOBS) slots_held;
@name(".last_evictor") register<job_t>(JOBS) last_evictor;

action add_held(in job_t job, in bit<32> change) {
    bit<32> held;
    slots_held.read(held, (bit<32>) job);
    slots_held.write((bit<32>) job, held + change);
}

const bit<32> ONE_FEWER = 0xffffffff;

action free_slot(in bit<32> slot) {
    job_t holder;
    bit<32> free;
    slot_job.read(holder, slot);
    add_held(holder, ONE_FEWER);
    slot_epoch.write(slot, 0);
    free_count.read(free, 0);
    free_stack.write(free, slot);
    free_count.write(0, free + 1);
}

// A slot's header fields.
struct partial_t {
    job_t job;
    epoch_t epoch;
    sequence_t sequence;
    ranks_t ranks;
    bit<32> check;
    bit<73> details;  // Congestion mark, stripe, source, owner and exponents.
}

#define STORED_EXPONENT(partial, B) partial.details[47 - 8 * B:40 - 8 * B]

action read_partial(in bit<32> slot, out partial_t partial) {
    slot_job.read(partial.job, slot);
    slot_epoch.read(partial.epoch, slot);
    slot_sequence.read(partial.sequence, slot);
    slot_ranks.read(partial.ranks, slot);
    slot_check.read(partial.check, slot);
    slot_details.read(partial.details, slot);
}
