// What the switch counts for each job. To add a counter:
//   1. Give its event the next number below, and make it LAST_EVENT.
//   2. Call `record(job, YOUR_EVENT)` in the control where it happens.
//   3. Append its name, in lower case, to EVENTS in ../__init__.py, and run `make p4`.
// The controller's counters, `wiresum slots --json`, the metrics and the simulator then show it.

typedef bit<32> event_t;

const event_t MERGED = 0;
const event_t TAKEN = 1;
const event_t COMPLETED = 2;
const event_t BYPASSED = 3;
const event_t PASSED = 4;
const event_t EVICTIONS_MADE = 5;
const event_t EVICTIONS_SUFFERED = 6;
const event_t SENT_TO_OWNER = 7;
const event_t RELEASED = 8;
const event_t MARKED = 9;
const event_t DROPPED_OLD = 10;
const event_t DROPPED_DUPLICATE = 11;
const event_t DROPPED_UNKNOWN_JOB = 12;
const event_t DROPPED_NOT_MEMBER = 13;
const event_t DROPPED_MALFORMED = 14;
const event_t DROPPED_NO_ROUTE = 15;
const event_t YIELDED = 16;
#define LAST_EVENT YIELDED

// Job 0 stands for packets that belong to no job.
@name(".job_events") counter(JOBS * (LAST_EVENT + 1), CounterType.packets) job_events;
@name(".port_received") counter(PORTS, CounterType.packets_and_bytes) port_received;
@name(".port_sent") counter(PORTS, CounterType.packets_and_bytes) port_sent;

action record(in job_t job, in event_t event) {
    job_events.count(((bit<32>) job < JOBS ? (bit<32>) job : 0) * (LAST_EVENT + 1) + event);
}

#define JOB_OF(hdr) (hdr.wiresum.isValid() ? hdr.wiresum.job : 0)
