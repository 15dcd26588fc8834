#include "datapath.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "program.h"

#define CACHE_LINE 64

typedef struct {
    Replica *members;
    size_t count;
} MulticastGroup;

struct Datapath {
    const Program *program;
    State state;
    size_t mapped_bytes;
    MulticastGroup *groups; /* indexed by group id */
    Packet *free_packets, *made_packets;
    Replica unicast;
    size_t group_limit; /* no group at or above this was ever set */
};

static size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/* One mapping holds groups, counters and registers, so that untouched ones cost nothing. */
static bool map_state(Datapath *datapath) {
    size_t group_bytes = (UINT16_MAX + 1) * sizeof(MulticastGroup);
    size_t counter_bytes = whole_lines(datapath->program->counter_cells * sizeof(Count));
    datapath->mapped_bytes = group_bytes + counter_bytes + datapath->program->register_bytes;
    uint8_t *memory = mmap(NULL, datapath->mapped_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return false;
    datapath->groups = (MulticastGroup *)memory;
    datapath->state.counters = (Count *)(memory + group_bytes);
    datapath->state.registers = memory + group_bytes + counter_bytes;
    return true;
}

Datapath *datapath_create(const Program *program) {
    Datapath *datapath = calloc(1, sizeof(Datapath) + program->table_count * sizeof(Table));
    if (!datapath) return NULL;
    datapath->program = program;
    datapath->state.tables = (Table *)(datapath + 1);
    bool made = map_state(datapath);
    for (size_t i = 0; made && i < program->table_count; i++)
        made = table_init(&datapath->state.tables[i], program->tables[i]);
    if (made) return datapath;
    datapath_destroy(datapath);
    return NULL;
}

void datapath_destroy(Datapath *datapath) {
    for (Packet *packet = datapath->made_packets, *next; packet; packet = next) {
        next = packet->next_made;
        free(packet->rest);
        free(packet);
    }
    for (size_t i = 0; i < datapath->program->table_count; i++)
        table_free(&datapath->state.tables[i]);
    for (size_t i = 0; i < datapath->group_limit; i++) free(datapath->groups[i].members);
    if (datapath->groups) munmap(datapath->groups, datapath->mapped_bytes);
    free(datapath);
}

const State *datapath_state(const Datapath *datapath) { return &datapath->state; }

bool datapath_set_group(Datapath *datapath, uint16_t group, const Replica *members, size_t count) {
    Replica *copy = NULL;
    if (count) {
        if (!(copy = malloc(count * sizeof(Replica)))) return false;
        memcpy(copy, members, count * sizeof(Replica));
    }
    free(datapath->groups[group].members);
    datapath->groups[group] = (MulticastGroup){copy, count};
    if (group >= datapath->group_limit) datapath->group_limit = group + 1u;
    return true;
}

/* Packets are reused, so that memory is allocated only while the queues reach new depths. */
static Packet *first_free_packet(Datapath *datapath) {
    if (!datapath->free_packets) {
        size_t bytes = whole_lines(sizeof(Packet) + datapath->program->field_bytes);
        Packet *packet = aligned_alloc(CACHE_LINE, bytes);
        if (!packet) return NULL;
        memset(packet, 0, bytes);
        packet->next_made = datapath->made_packets;
        datapath->made_packets = datapath->free_packets = packet;
    }
    return datapath->free_packets;
}

static bool keep_rest(Packet *packet, const uint8_t *rest, size_t length) {
    if (length > packet->rest_capacity) {
        uint8_t *larger = realloc(packet->rest, length);
        if (!larger) return false;
        packet->rest = larger;
        packet->rest_capacity = length;
    }
    if (length) memcpy(packet->rest, rest, length);
    packet->rest_length = length;
    return true;
}

size_t datapath_ingress(Datapath *datapath, uint16_t port, const uint8_t *frame, size_t length,
                        uint64_t now_ns, const Replica **replicas) {
    Packet *packet = first_free_packet(datapath);
    if (!packet || length > DATAPATH_MAX_FRAME) return 0;
    Verdict verdict;
    datapath->program->ingress(&datapath->state, packet->fields, port, frame, length, now_ns,
                               &verdict);
    datapath->unicast.port = verdict.port;
    MulticastGroup targets = {&datapath->unicast, verdict.port != DATAPATH_DROP_PORT};
    if (verdict.group) targets = datapath->groups[verdict.group];
    if (!targets.count ||
        !keep_rest(packet, frame + verdict.parsed_bytes, length - verdict.parsed_bytes))
        return 0;
    datapath->free_packets = packet->next_free;
    packet->replicas = targets.count;
    packet->arrival_length = length;
    for (size_t i = 0; i < targets.count; i++) {
        targets.members[i].packet = packet;
        targets.members[i].ranking = verdict.ranking;
        targets.members[i].length = verdict.header_bytes + packet->rest_length;
    }
    *replicas = targets.members;
    return targets.count;
}

size_t datapath_egress(Datapath *datapath, const Replica *replica, const QueueVisit *visit,
                       uint8_t *frame, size_t capacity) {
    size_t length = datapath->program->egress(&datapath->state, replica, visit, frame, capacity);
    datapath_discard(datapath, replica);
    return length;
}

void datapath_discard(Datapath *datapath, const Replica *replica) {
    Packet *packet = replica->packet;
    if (--packet->replicas == 0) {
        packet->next_free = datapath->free_packets;
        datapath->free_packets = packet;
    }
}
