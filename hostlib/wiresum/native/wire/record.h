/* A packet as a tunnel carries it. The record leaves out the job and the epoch, which its datagram
 * has, and the zeros with which the set of ranks begins. */
#pragma once

#include <string.h>

#include "wire/packet.h"

/* The kind, the flags, and then the lanes and the bytes of the set, in ten bits and six. */
#define WS_RECORD_PREFIX_BYTES 4
#define WS_MOST_RECORD_BYTES (WS_HEADER_BYTES + WS_BLOCK_BYTES)

/* Offsets in a packet's header. */
enum { WS_AT_JOB = 2, WS_AT_SEQUENCE = 8, WS_AT_SET = 24, WS_AT_CHECKS = 56 };
enum {
    WS_LEAST_RECORD_BYTES = WS_RECORD_PREFIX_BYTES + (WS_AT_SET - WS_AT_SEQUENCE) +
    (WS_HEADER_BYTES - WS_AT_CHECKS)
};

/* Writes what comes before the payload, and returns its length. */
static inline size_t ws_record_begin(uint8_t *record, const uint8_t *header, size_t length) {
    size_t first = WS_AT_SET;
    while (first < WS_AT_CHECKS && !ws_load_u64(header + first)) first += 8;
    while (first < WS_AT_CHECKS && !header[first]) first++;
    unsigned sizes = length / 4 << 6 | (WS_AT_CHECKS - first);
    memcpy(record, (uint8_t[]){header[0], header[1], sizes >> 8, sizes}, WS_RECORD_PREFIX_BYTES);
    record += WS_RECORD_PREFIX_BYTES;
    memcpy(record, header + WS_AT_SEQUENCE, WS_AT_SET - WS_AT_SEQUENCE);
    memcpy(record + WS_AT_SET - WS_AT_SEQUENCE, header + first, WS_HEADER_BYTES - first);
    return WS_LEAST_RECORD_BYTES + WS_AT_CHECKS - first;
}

static inline size_t ws_record_set_bytes(const uint8_t *record) { return record[3] & 63; }

static inline size_t ws_record_payload_bytes(const uint8_t *record) {
    return 4 * (record[2] << 2 | record[3] >> 6);
}

/* The length of the record with this prefix, or 0 if it is malformed. */
static inline size_t ws_record_bytes(const uint8_t *record) {
    size_t set = ws_record_set_bytes(record), payload = ws_record_payload_bytes(record);
    if (set > WS_AT_CHECKS - WS_AT_SET || payload > WS_BLOCK_BYTES) return 0;
    return WS_LEAST_RECORD_BYTES + set + payload;
}

/* Restores a packet's header, from its record and from the `datagram` that ended it. */
static inline void ws_record_header(uint8_t *header, const uint8_t *record,
                                    const uint8_t *datagram) {
    size_t first = WS_AT_CHECKS - ws_record_set_bytes(record);
    memcpy(header, record, WS_AT_JOB);
    memcpy(header + WS_AT_JOB, datagram + WS_AT_JOB, WS_AT_SEQUENCE - WS_AT_JOB);
    record += WS_RECORD_PREFIX_BYTES;
    memcpy(header + WS_AT_SEQUENCE, record, WS_AT_SET - WS_AT_SEQUENCE);
    memset(header + WS_AT_SET, 0, WS_AT_CHECKS - WS_AT_SET);
    memcpy(header + first, record + WS_AT_SET - WS_AT_SEQUENCE, WS_HEADER_BYTES - first);
}
