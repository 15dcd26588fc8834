/* Fields on the wire, and the simple hashes over them, for translated programs. */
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

INLINE uint64_t csum16(const uint8_t *data, size_t length) {
    size_t odd = length % 4;
    uint64_t sum = odd ? load_bytes(data + length - odd, odd) << 8 * (4 - odd) : 0;
    UNROLLED
    for (size_t i = 0; i < length / 4; i++) sum += load_bytes(data + 4 * i, 4);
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
