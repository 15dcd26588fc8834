#include "wire/packet.h"

#include <endian.h>
#include <string.h>

#include "base/vector.h"

#define VERSION 1
#define SEQUENCE_MASK (UINT64_MAX >> 8) /* The byte above holds the two local ranks. */
#define CRC_OFFSET (WS_HEADER_BYTES - 4)

static uint32_t crc_tables[4][256];

__attribute__((constructor)) static void fill_crc_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int table = 0; table < 4; table++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
            crc_tables[table][byte] = crc;
        }
    }
}

static uint32_t header_crc(const uint8_t *bytes) {
    uint32_t crc = UINT32_MAX;
    for (int i = 0; i < CRC_OFFSET / 4; i++) {
        crc ^= le32toh(((const ws_lane *)bytes)[i]);
        crc = crc_tables[3][crc & 255] ^ crc_tables[2][crc >> 8 & 255] ^
              crc_tables[1][crc >> 16 & 255] ^ crc_tables[0][crc >> 24];
    }
    return ~crc;
}

static void store_u32(uint8_t *bytes, uint32_t value) { *(ws_lane *)bytes = htobe32(value); }

static uint32_t load_u32(const uint8_t *bytes) { return be32toh(*(const ws_lane *)bytes); }

void ws_store_u64(uint8_t *bytes, uint64_t value) {
    store_u32(bytes, value >> 32);
    store_u32(bytes + 4, value);
}

uint64_t ws_load_u64(const uint8_t *bytes) {
    return (uint64_t)load_u32(bytes) << 32 | load_u32(bytes + 4);
}

void ws_store_set(uint8_t *bytes, const uint64_t *words, unsigned count) {
    for (unsigned i = 0; i < count; i++) ws_store_u64(bytes + 8 * i, words[count - 1 - i]);
}

void ws_load_set(uint64_t *words, const uint8_t *bytes, unsigned count) {
    for (unsigned i = 0; i < count; i++) words[count - 1 - i] = ws_load_u64(bytes + 8 * i);
}

/* Odd weights mean that damage to any one lane changes the sum. */
WS_VECTORISED static uint32_t weighted_sum(const ws_lane *lanes, uint32_t count) {
    uint32_t sum = 0, step = 0;
    for (size_t i = 0; i < count; i++) {
        step += 0x9e3779b1;
        sum += be32toh(lanes[i]) * ((step ^ step >> 15) | 1);
    }
    return sum;
}

uint32_t ws_payload_check(const ws_packet *packet) {
    const ws_header *header = &packet->header;
    /* Each domain adds this once, which exposes one counted twice or a piece of another chunk. */
    uint64_t identity = header->sequence ^ (uint64_t)header->epoch << 32 ^ packet->length << 18;
    uint32_t salt = (identity * UINT64_C(0x9e3779b97f4a7c15)) >> 32 | 1;
    unsigned contributors = header->kind <= WS_VALUES ? ws_bitmap_count(&header->domains) : 1;
    return weighted_sum((const ws_lane *)packet->payload, packet->length / 4) + contributors * salt;
}

void ws_write_unchecked(uint8_t bytes[WS_HEADER_BYTES], const ws_header *header) {
    store_u32(bytes, (VERSION << 4 | header->kind) << 24 | header->flags << 16 | header->job);
    store_u32(bytes + 4, header->epoch);
    ws_store_u64(bytes + 8, header->sequence);
    bytes[8] = header->from.local << 4 | header->to.local;
    bytes[16] = header->from.domain;
    bytes[17] = header->to.domain;
    memcpy(bytes + 18, header->exponents, WS_MAX_BLOCKS);
    ws_store_set(bytes + 24, header->domains.words, WS_BITMAP_BITS / 64);
    store_u32(bytes + 56, header->check);
    store_u32(bytes + CRC_OFFSET, 0);
}

void ws_write_header(uint8_t bytes[WS_HEADER_BYTES], const ws_header *header) {
    ws_write_unchecked(bytes, header);
    store_u32(bytes + CRC_OFFSET, header_crc(bytes));
}

bool ws_parse_unchecked(ws_packet *packet, const uint8_t *bytes, size_t length) {
    if (length < WS_HEADER_BYTES || length % 4 || bytes[0] >> 4 != VERSION) return false;
    ws_header *header = &packet->header;
    header->kind = bytes[0] & 15;
    header->flags = bytes[1];
    header->job = load_u32(bytes) & 0xffff;
    header->epoch = load_u32(bytes + 4);
    header->sequence = ws_load_u64(bytes + 8) & SEQUENCE_MASK;
    header->from = (ws_address){bytes[16], bytes[8] >> 4};
    header->to = (ws_address){bytes[17], bytes[8] & 15};
    memcpy(header->exponents, bytes + 18, WS_MAX_BLOCKS);
    ws_load_set(header->domains.words, bytes + 24, WS_BITMAP_BITS / 64);
    header->check = load_u32(bytes + 56);
    packet->payload = bytes + WS_HEADER_BYTES;
    packet->length = length - WS_HEADER_BYTES;
    packet->has_check = false;
    return true;
}

bool ws_parse(ws_packet *packet, const uint8_t *bytes, size_t length) {
    return packet->has_check = ws_parse_unchecked(packet, bytes, length) &&
                               load_u32(bytes + CRC_OFFSET) == header_crc(bytes) &&
                               packet->header.check == ws_payload_check(packet);
}
