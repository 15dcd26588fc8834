#include "wire/packet.h"

#include <endian.h>
#include <string.h>

#include "base/vector.h"
#include "wire/check.h"

#define VERSION 2
#define SEQUENCE_MASK (UINT64_MAX >> 8) /* The byte above holds the two local ranks. */

void ws_store_u32(uint8_t *bytes, uint32_t value) { *(ws_lane *)bytes = htobe32(value); }

uint32_t ws_load_u32(const uint8_t *bytes) { return be32toh(*(const ws_lane *)bytes); }

void ws_store_u64(uint8_t *bytes, uint64_t value) {
    ws_store_u32(bytes, value >> 32);
    ws_store_u32(bytes + 4, value);
}

uint64_t ws_load_u64(const uint8_t *bytes) {
    return (uint64_t)ws_load_u32(bytes) << 32 | ws_load_u32(bytes + 4);
}

void ws_store_set(uint8_t *bytes, const uint64_t *words, unsigned count) {
    for (unsigned i = 0; i < count; i++) ws_store_u64(bytes + 8 * i, words[count - 1 - i]);
}

void ws_load_set(uint64_t *words, const uint8_t *bytes, unsigned count) {
    for (unsigned i = 0; i < count; i++) words[count - 1 - i] = ws_load_u64(bytes + 8 * i);
}

uint32_t ws_payload_check(const ws_packet *packet) {
    const ws_header *header = &packet->header;
    /* Each domain adds this once, which exposes one counted twice or a piece of another chunk. */
    uint64_t identity = header->sequence ^ (uint64_t)header->epoch << 32 ^ packet->length << 18;
    uint32_t salt = (identity * UINT64_C(0x9e3779b97f4a7c15)) >> 32 | 1;
    unsigned contributors = header->kind <= WS_VALUES ? ws_bitmap_count(&header->domains) : 1;
    return ws_weighted_sum(packet->payload, packet->length / 4) + contributors * salt;
}

void ws_write_unchecked(uint8_t bytes[WS_HEADER_BYTES], const ws_header *header) {
    ws_store_u32(bytes, (VERSION << 4 | header->kind) << 24 | header->flags << 16 | header->job);
    ws_store_u32(bytes + 4, header->epoch);
    ws_store_u64(bytes + 8, header->sequence);
    bytes[8] = header->from.local << 4 | header->to.local;
    bytes[16] = header->from.domain;
    bytes[17] = header->to.domain;
    memcpy(bytes + 18, header->exponents, WS_MAX_BLOCKS);
    ws_store_set(bytes + 24, header->domains.words, WS_BITMAP_BITS / 64);
    ws_store_u32(bytes + 56, header->check);
    ws_store_u32(bytes + WS_CRC_BYTES, 0);
}

void ws_write_header(uint8_t bytes[WS_HEADER_BYTES], const ws_header *header) {
    ws_write_unchecked(bytes, header);
    ws_store_u32(bytes + WS_CRC_BYTES, ws_header_crc(bytes));
}

bool ws_parse_unchecked(ws_packet *packet, const uint8_t *bytes, size_t length) {
    if (length < WS_HEADER_BYTES || length % 4 || bytes[0] >> 4 != VERSION) return false;
    ws_header *header = &packet->header;
    header->kind = bytes[0] & 15;
    header->flags = bytes[1];
    header->job = ws_load_u32(bytes) & 0xffff;
    header->epoch = ws_load_u32(bytes + 4);
    header->sequence = ws_load_u64(bytes + 8) & SEQUENCE_MASK;
    header->from = (ws_address){bytes[16], bytes[8] >> 4};
    header->to = (ws_address){bytes[17], bytes[8] & 15};
    memcpy(header->exponents, bytes + 18, WS_MAX_BLOCKS);
    ws_load_set(header->domains.words, bytes + 24, WS_BITMAP_BITS / 64);
    header->check = ws_load_u32(bytes + 56);
    packet->payload = bytes + WS_HEADER_BYTES;
    packet->length = length - WS_HEADER_BYTES;
    packet->has_check = false;
    return true;
}

bool ws_parse(ws_packet *packet, const uint8_t *bytes, size_t length) {
    return packet->has_check = ws_parse_unchecked(packet, bytes, length) &&
                               ws_load_u32(bytes + WS_CRC_BYTES) == ws_header_crc(bytes) &&
                               packet->header.check == ws_payload_check(packet);
}
