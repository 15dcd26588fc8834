/* Help for loops that the compiler should vectorise. */
#pragma once

#include <stdint.h>

/* Compiles a function for several processors and picks at load time, so one wheel suits all. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_THREAD__)
#if __GNUC__ >= 12
#define WS_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define WS_VECTORISED __attribute__((target_clones("avx2", "default")))
#endif
#else
#define WS_VECTORISED
#endif

/* A lane in a packet, which may lie at any address. */
typedef uint32_t ws_lane __attribute__((aligned(1), may_alias));
