/* SipHash-2-4, by Aumasson and Bernstein: a tag that only a holder of the key can make. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define WS_SIPHASH_KEY_BYTES 16

/* For a message of `count` eight-byte words. */
uint64_t ws_siphash(const uint8_t key[WS_SIPHASH_KEY_BYTES], const uint8_t *message, size_t count);
