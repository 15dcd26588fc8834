/* The packet format. docs/protocol.md describes it, and headers.p4 is the switch's view. */
#pragma once

#include <stddef.h>

#include "base/ranks.h"

#define WS_HEADER_BYTES 64
#define WS_BLOCK_BYTES 1408
#define WS_MAX_BLOCKS 6
#define WS_MAX_PAYLOAD (WS_MAX_BLOCKS * WS_BLOCK_BYTES)

typedef enum {
    WS_CONTRIBUTION = 1, /* A sum that switches may merge. */
    WS_RESULT,
    WS_PIECE,   /* A sum sent straight to one rank. */
    WS_VALUES,  /* One rank's own values, for the chunk's owner. */
    WS_ASK,     /* To the owner: this chunk's result is overdue. */
    WS_COLLECT, /* From the owner: send your contribution again. */
    WS_PROBE,   /* A status that wants one in return. */
    WS_STATUS,
    WS_SEGMENT, /* Part of a message. */
    WS_ACK,
    WS_ECHO,    /* Tries a path's MTU. */
    WS_PART,    /* One rank's integers, for the chunk's leader in its domain. */
    WS_REDUCED, /* A domain's values, reduced by its leader for the chunk's owner. */
    WS_PREVIEW, /* Of a collective whose handshake must wait. */
} ws_kind;

enum {
    WS_CONGESTED = 1,
    WS_TO_ALL = 2,
    WS_BY_SWITCH = 4,
    WS_REPAIR = 8,
    WS_GRANT = 16,     /* In a segment: the rest of the message with this key may be sent. */
    WS_MULTICAST = 32, /* In a segment or an acknowledgement: of the flow to all ranks. */
    WS_URGENT = 64,    /* In a segment: its sender can send no more until it is acknowledged. */
    WS_RELAY = 128,    /* In a multicast on a routed network: pass it on to the rest of the site. */
};

/* Sums have other uses for the bits that only messages need. */
enum {
    WS_FOR_OWNER = 16,        /* In a contribution or a result: only the owner's domain keeps it. */
    WS_OTHERS_BY_SWITCH = 32, /* In such a result: switches added up all but the owner's values. */
    WS_TRIMMED = 64,          /* The payload is a full one, less the zeros at its end. */
};

typedef struct {
    uint64_t words[2];
} ws_key;

typedef struct {
    uint8_t domain, local; /* See domains.h. */
} ws_address;

typedef struct {
    uint8_t kind, flags;
    uint16_t job;
    uint32_t epoch;
    uint64_t sequence;
    ws_address from, to;
    uint16_t source; /* The rank at `from`, which the endpoint fills in. */
    union {
        uint8_t exponents[WS_MAX_BLOCKS];
        struct {           /* In an acknowledgement. */
            uint8_t marks; /* Marked segments since the last one. */
            uint8_t room;  /* The segments that the flow may have in flight, or 0 for any number. */
        };
    };
    union {
        ws_bitmap domains;  /* In a sum: those whose values it holds. */
        ws_bitmap received; /* In an acknowledgement: segments, counted from `sequence`. */
        struct {
            ws_key key;
            uint64_t length, offset;
        } message;
    };
    uint32_t check;
} ws_header;

typedef struct {
    ws_header header;
    const uint8_t *payload;
    size_t length;  /* A multiple of four. */
    bool has_check; /* Only the network needs one, so it is computed late. */
} ws_packet;

static inline uint64_t ws_smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline size_t ws_padded(size_t length) { return (length + 3) & ~(size_t)3; }

void ws_store_u32(uint8_t *bytes, uint32_t value);
uint32_t ws_load_u32(const uint8_t *bytes);
void ws_store_u64(uint8_t *bytes, uint64_t value);
uint64_t ws_load_u64(const uint8_t *bytes);
/* A set travels as one big-endian number of `count` words. */
void ws_store_set(uint8_t *bytes, const uint64_t *words, unsigned count);
void ws_load_set(uint64_t *words, const uint8_t *bytes, unsigned count);

static inline void ws_merge_exponents(ws_header *sum, const ws_header *header) {
    for (int block = 0; block < WS_MAX_BLOCKS; block++)
        if (header->exponents[block] > sum->exponents[block])
            sum->exponents[block] = header->exponents[block];
}

/* The value that belongs in `check`. The checks of two sums add up to the check of their sum. */
uint32_t ws_payload_check(const ws_packet *packet);
void ws_write_header(uint8_t bytes[WS_HEADER_BYTES], const ws_header *header);
/* False for a datagram that is damaged or of another version. */
bool ws_parse(ws_packet *packet, const uint8_t *bytes, size_t length);
/* The same without checksums, for shared memory. */
void ws_write_unchecked(uint8_t bytes[WS_HEADER_BYTES], const ws_header *header);
bool ws_parse_unchecked(ws_packet *packet, const uint8_t *bytes, size_t length);
