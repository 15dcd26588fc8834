/* What a translated P4 program gives the datapath, and what it gets. */
#pragma once

#include "replica.h"
#include "table.h"

/* The name of the Program that a translated library exports. */
#define PROGRAM_SYMBOL "wiresum_program"

struct State {
    Table *tables;
    Count *counters; /* all indexed counters, end to end */
    void *registers;
};

/* The outcome of ingress. A group other than 0 overrides the port. */
typedef struct {
    uint32_t parsed_bytes;
    uint32_t header_bytes; /* what the deparser would put before the unparsed rest */
    uint16_t port;
    uint16_t group;
    Ranking ranking;
} Verdict;

struct Packet {
    Packet *next_free, *next_made;
    size_t replicas;
    uint32_t arrival_length;
    uint32_t rest_length, rest_capacity;
    uint8_t *rest;                 /* the bytes that the parser left */
    _Alignas(64) uint8_t fields[]; /* what ingress leaves for egress, in the program's layout */
};

struct Program {
    size_t register_bytes, counter_cells, field_bytes, table_count;
    const TableShape *tables;
    void (*ingress)(const State *state, void *fields, uint16_t port, const uint8_t *frame,
                    size_t arrival_length, uint64_t now_ns, Verdict *verdict);
    size_t (*egress)(const State *state, const Replica *replica, const QueueVisit *visit,
                     uint8_t *frame, size_t capacity);
};
