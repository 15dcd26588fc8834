/* The arithmetic of a packet's two checks. See docs/protocol.md. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The bytes of a header that come before its CRC. */
#define WS_CRC_BYTES 60

/* The CRC-32 of Ethernet and zlib. */
uint32_t ws_header_crc(const uint8_t bytes[WS_CRC_BYTES]);
/* The sum of `count` lanes, each times the weight of its position. */
uint32_t ws_weighted_sum(const uint8_t *lanes, size_t count);
