/* Fields on the wire, and the hashes over them, for translated programs. */
#pragma once

#include <endian.h>

#include "wide.h"

/* Reads 1 to 8 bytes in network order. With a constant count the branches fold away. */
INLINE uint64_t load_bytes(const uint8_t *from, size_t count) {
    uint64_t value = 0;
    uint32_t four;
    uint16_t two;
    if (count == 8) {
        memcpy(&value, from, 8);
        return be64toh(value);
    }
    if (count & 4) {
        memcpy(&four, from, 4);
        value = be32toh(four);
    }
    if (count & 2) {
        memcpy(&two, from + (count & 4), 2);
        value = value << 16 | be16toh(two);
    }
    return count & 1 ? value << 8 | from[count - 1] : value;
}

/* Writes the top 1 to 8 bytes of `word` in network order. */
INLINE void store_bytes(uint8_t *to, uint64_t word, size_t count) {
    word = htobe64(word);
    memcpy(to, &word, count);
}

/* Reads 1 to 64 bits, and touches no byte that holds none of them. */
INLINE uint64_t load_bits(const uint8_t *from, size_t offset, size_t width) {
    from += offset / 8;
    size_t end = offset % 8 + width, count = (end + 7) / 8;
    uint64_t value = count > 8 ? load_bytes(from, 8) << (end - 64) | from[8] >> (72 - end)
                               : load_bytes(from, count) >> (8 * count - end);
    return value & UINT64_MAX >> (64 - width);
}

/* The slow way to write, for offsets that are not known in advance. Returns the next offset. */
static inline size_t append_bits(uint8_t *to, size_t offset, const uint64_t *value, size_t width) {
    for (; width-- > 0; offset++) {
        uint8_t earlier = offset % 8 ? to[offset / 8] : 0;
        to[offset / 8] = earlier | (value[width / 64] >> width % 64 & 1) << (7 - offset % 8);
    }
    return offset;
}

/* A reflected CRC of up to 32 bits. tables[k][b] is the remainder of byte b and k zero bytes. */
static inline uint32_t crc(const uint32_t tables[8][256], uint32_t remainder, const uint8_t *data,
                           size_t length) {
    for (; length >= 8; data += 8, length -= 8) {
        uint64_t word;
        memcpy(&word, data, 8);
        word = le64toh(word);
        /* The upper half does not wait for the previous round. */
        uint32_t low = (uint32_t)word ^ remainder;
        remainder = tables[3][word >> 32 & 255] ^ tables[2][word >> 40 & 255] ^
                    tables[1][word >> 48 & 255] ^ tables[0][word >> 56];
        remainder ^= (tables[7][low & 255] ^ tables[6][low >> 8 & 255]) ^
                     (tables[5][low >> 16 & 255] ^ tables[4][low >> 24]);
    }
    for (size_t i = 0; i < length; i++)
        remainder = remainder >> 8 ^ tables[0][(remainder ^ data[i]) & 255];
    return remainder;
}

static inline uint64_t csum16(const uint8_t *data, size_t length) {
    uint64_t sum = length % 2 ? data[length - 1] << 8 : 0;
    for (size_t i = 0; i + 1 < length; i += 2) sum += load_bytes(data + i, 2);
    while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
    return sum ^ 0xffff;
}

static inline uint64_t xor16(const uint8_t *data, size_t length) {
    uint64_t result = 0;
    for (size_t i = 0; i < length; i++) result ^= i % 2 ? data[i] : data[i] << 8;
    return result;
}

static inline uint64_t identity(const uint8_t *data, size_t length) {
    return load_bytes(data, length < 8 ? length : 8);
}
