/* The embedded switch with our program, as a leaf with three jobs and two slots. The fuzzer picks
 * frames from a real run, alters them and can make their checksums right again. Whatever comes,
 * the pool's accounts must balance. switch_fixture.py writes fixture.h. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "datapath.h"
#include "edge.h"
#include "input.h"
#include "program.h"
#include "wire/packet.h"

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define HEADER_BYTES (EDGE_HEADER_BYTES + WS_HEADER_BYTES)
#define LONGEST_FRAME 2048
#define IP 14
#define CHECKSUM (IP + 10)
#define READ_POOL 2
#define HELD 61 /* In the reply, and followed by the slots in use. */

typedef struct {
    unsigned table, priority, action;
    const char *match, *arguments;
    size_t argument_bytes;
} Row;

typedef struct {
    uint16_t id;
    size_t count;
    Replica members[8];
} Group;

typedef struct {
    uint16_t port, length;
    const char *header;
} Sample;

#include "fixture.h"

extern const Program wiresum_program;
static uint8_t output[LONGEST_FRAME + 128];

static Datapath *programmed_switch(void) {
    Datapath *datapath = datapath_create(&wiresum_program);
    for (const Row *row = rows; row < rows + COUNT(rows); row++) {
        Table *table = &datapath_state(datapath)->tables[row->table];
        WordMatch match[8];
        if (row->match) memcpy(match, row->match, table->shape.key_words * sizeof *match);
        Entry *entry = row->match ? table_put(table, match, row->priority) : table->on_miss;
        entry->action = row->action;
        memcpy(entry_arguments(entry, table->shape.key_words), row->arguments, row->argument_bytes);
    }
    for (const Group *group = groups; group < groups + COUNT(groups); group++)
        datapath_set_group(datapath, group->id, group->members, group->count);
    return datapath;
}

/* The switch gets a copy that ends where the frame does. */
static void process(Datapath *datapath, uint16_t port, const uint8_t *frame, size_t length,
                    uint64_t now, uint32_t depth) {
    uint8_t *copy = memcpy(malloc(length), frame, length);
    const Replica *replicas;
    size_t count = datapath_ingress(datapath, port, copy, length, now, &replicas);
    free(copy);
    for (size_t i = 0; i < count; i++) {
        QueueVisit visit = {now, now, depth, depth};
        size_t sent = datapath_egress(datapath, &replicas[i], &visit, output, sizeof output);
        edge_unwrap(&(Outgoing){output, sent, 0});
    }
}

static void mend(uint8_t *frame) {
    uint32_t sum = frame[CHECKSUM] = frame[CHECKSUM + 1] = 0;
    for (int i = IP; i < IP + 20; i += 2) sum += frame[i] << 8 | frame[i + 1];
    sum = 0xffff - sum % 0xffff;
    frame[CHECKSUM] = sum >> 8 & (sum == 0xffff ? 0 : 255);
    frame[CHECKSUM + 1] = sum & (sum == 0xffff ? 0 : 255);
    ws_packet packet = {0};
    ws_parse(&packet, frame + EDGE_HEADER_BYTES, WS_HEADER_BYTES);
    if (packet.payload) ws_write_header(frame + EDGE_HEADER_BYTES, &packet.header);
}

static uint32_t reply_number(size_t place) {
    return (uint32_t)output[place] << 24 | output[place + 1] << 16 | output[place + 2] << 8 |
           output[place + 3];
}

static void check_pool(Datapath *datapath, uint64_t now) {
    uint64_t held = 0;
    for (uint8_t job = 1; job <= COUNT(groups); job++) {
        process(datapath, CPU_PORT, (uint8_t[11]){READ_POOL, [10] = job}, 11, now, 0);
        held += reply_number(HELD);
    }
    assert(held == reply_number(HELD + 4) && held <= SLOTS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Datapath *datapath = programmed_switch();
    uint64_t now = 0;
    for (input = data, input_end = data + size; input < input_end;) {
        uint8_t frame[LONGEST_FRAME] = {0};
        const Sample *sample = &samples[take_byte() % COUNT(samples)];
        unsigned choices = take_byte();
        uint16_t port = choices & 1 ? take_word() % 512 : sample->port;
        size_t length = choices & 2 ? take_word() % LONGEST_FRAME : sample->length;
        memcpy(frame, sample->header, HEADER_BYTES);
        if (choices & 4) patch(frame, length, HEADER_BYTES);
        if (choices & 8) mend(frame);
        now += choices & 16 ? take_byte() * 1000000 : 1000;
        process(datapath, port, frame, length, now, choices & 32 ? take_byte() : 0);
    }
    check_pool(datapath, now);
    datapath_destroy(datapath);
    return 0;
}
