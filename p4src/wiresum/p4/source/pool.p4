// The shared slots and their free list. All-zero registers are a valid, empty pool.
// Only ingress touches them, because BMv2 runs egress on several threads.

// What a slot keeps of a packet's header: each field's type, its register and its place in the
// packet. A slot whose epoch is 0 is free.
#define EACH_SLOT_FIELD(F) \
    F(job_t,      slot_job,          hdr.wiresum.job) \
    F(epoch_t,    slot_epoch,        hdr.wiresum.epoch) \
    F(sequence_t, slot_sequence,     hdr.wiresum.sequence) \
    F(ranks_t,    slot_ranks,        hdr.wiresum.ranks) \
    F(bit<32>,    slot_check,        hdr.wiresum.payload_check) \
    F(bit<8>,     slot_source,       hdr.wiresum.source) \
    F(bit<8>,     slot_target,       hdr.wiresum.target) \
    F(local_t,    slot_source_local, hdr.wiresum.source_local) \
    F(local_t,    slot_target_local, hdr.wiresum.target_local) \
    F(bit<8>,     slot_stripe,       meta.stripe) \
    F(bit<8>,     slot_exponent0,    hdr.wiresum.exponent0) \
    F(bit<8>,     slot_exponent1,    hdr.wiresum.exponent1) \
    F(bit<8>,     slot_exponent2,    hdr.wiresum.exponent2) \
    F(bit<8>,     slot_exponent3,    hdr.wiresum.exponent3) \
    F(bit<8>,     slot_exponent4,    hdr.wiresum.exponent4) \
    F(bit<8>,     slot_exponent5,    hdr.wiresum.exponent5)

#define DECLARE_SLOT_FIELD(type, cell, field) register<type>(SLOTS) cell;
EACH_SLOT_FIELD(DECLARE_SLOT_FIELD)
@name(".slot_time") register<microseconds_t>(SLOTS) slot_time;
@name(".slot_words") register<word_t>(SLOTS * WORDS) slot_words;

// A slot also keeps two of the packet's flags. They share a cell, since each cell takes a byte.
@name(".slot_flags") register<bit<2>>(SLOTS) slot_flags;

struct flags_t {
    bit<1> for_owner;
    bit<1> congested;
}

action store_flags(in bit<32> slot, in bit<1> for_owner, in bit<1> congested) {
    slot_flags.write(slot, for_owner ++ congested);
}

action read_flags(in bit<32> slot, out flags_t flags) {
    bit<2> cell;
    slot_flags.read(cell, slot);
    flags = { cell[1:1], cell[0:0] };
}

#define WORD(B, W) hdr.payload.word##B##W
#define WORD_INDEX(slot, B, W) (slot * WORDS + (B * WORDS_PER_BLOCK + W))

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

// What identifies a chunk.
struct chunk_t {
    job_t job;
    epoch_t epoch;
    sequence_t sequence;
}

action read_chunk(in bit<32> slot, out chunk_t chunk) {
    slot_job.read(chunk.job, slot);
    slot_epoch.read(chunk.epoch, slot);
    slot_sequence.read(chunk.sequence, slot);
}
