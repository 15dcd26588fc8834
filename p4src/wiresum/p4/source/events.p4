// What the switch counts. wiresum.p4.EVENTS names the events in this order.

const bit<4> MERGED = 0;
const bit<4> TAKEN = 1;
const bit<4> COMPLETED = 2;
const bit<4> BYPASSED = 3;
const bit<4> PASSED = 4;
const bit<4> EVICTIONS_MADE = 5;
const bit<4> EVICTIONS_SUFFERED = 6;
const bit<4> SENT_TO_OWNER = 7;
const bit<4> RELEASED = 8;
const bit<4> MARKED = 9;
const bit<4> DROPPED_OLD = 10;
const bit<4> DROPPED_DUPLICATE = 11;
const bit<4> DROPPED_UNKNOWN_JOB = 12;
const bit<4> DROPPED_NOT_MEMBER = 13;
const bit<4> DROPPED_MALFORMED = 14;
const bit<4> DROPPED_NO_ROUTE = 15;

// Job 0 stands for packets that belong to no job.
@name(".job_events") counter(JOBS * 16, CounterType.packets) job_events;
@name(".port_received") counter(PORTS, CounterType.packets_and_bytes) port_received;
@name(".port_sent") counter(PORTS, CounterType.packets_and_bytes) port_sent;

action record(in job_t job, in bit<4> event) {
    job_events.count((bit<32>) (((bit<32>) job < JOBS ? job : 0) ++ event));
}

#define JOB_OF(hdr) (hdr.wiresum.isValid() ? hdr.wiresum.job : 0)
