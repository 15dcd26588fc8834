enum bit<2> Grant { NONE = 0, FREE_SLOT = 1, VICTIMS_SLOT = 2 }

// Finds a slot for a chunk that has none: a free one, or else one that it may take over.
control Allocation(in job_t job, in metadata_t meta, in microseconds_t now, out Grant grant,
                   out bit<32> slot) {
    @name(".hand") register<bit<32>>(1) hand;

    job_t victim = 0;
    epoch_t victim_epoch = 0;
    bit<32> victim_priority = 0;
    bit<32> victim_guarantee = 0;

    @name(".defend")
    action defend(bit<32> priority, bit<32> guarantee) {
        victim_priority = priority;
        victim_guarantee = guarantee;
    }

    // Repeats each job's priority and guarantee, since a packet may use `jobs` only once.
    // Slots store neither, so that a change applies at once.
    @name(".holders")
    table holders {
        key = {
            victim: exact @name("job");
            victim_epoch: exact @name("epoch");
        }
        actions = { defend; @defaultonly NoAction; }
        const default_action = NoAction;
        size = JOBS;
    }

    apply {
        bit<32> held;
        bit<32> used;
        bit<32> free;
        slots_held.read(held, (bit<32>) job);
        ever_used.read(used, 0);
        free_count.read(free, 0);
        grant = Grant.NONE;
        slot = 0;

        if (held < meta.quota && used - free < meta.pool_slots && used - free < SLOTS) {
            if (free != 0) {
                free_stack.read(slot, free - 1);
                free_count.write(0, free - 1);
            } else {
                slot = used;
                ever_used.write(0, used + 1);
            }
            grant = Grant.FREE_SLOT;
        } else if (held < meta.quota && used != 0) {
            bit<32> victim_held;
            microseconds_t touched;
            hand.read(slot, 0);
            hand.write(0, slot + 1 < used ? slot + 1 : 0);
            slot_job.read(victim, slot);
            slot_epoch.read(victim_epoch, slot);
            slot_time.read(touched, slot);
            slots_held.read(victim_held, (bit<32>) victim);

            bool departed = !holders.apply().hit;
            bool stale = now - touched >= meta.stale_after;
            bool outranked = victim != job && victim_held > victim_guarantee
                             && (victim_priority < meta.priority || held < meta.guarantee);
            if (victim_epoch != 0 && (departed || stale || outranked)) {
                grant = Grant.VICTIMS_SLOT;
            }
        }
    }
}
