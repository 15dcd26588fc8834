/* A program may flush subnormal numbers to zero, which must not change a result's bits. So a thread
 * runs an engine in the default floating-point mode, and gets its own back afterwards. */
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>

/* fegetenv would also save the x87 unit, which is slow and which the engine never uses. */
typedef unsigned ws_float_mode;

static inline ws_float_mode ws_float_mode_reset(void) {
    ws_float_mode own = _mm_getcsr();
    if ((own & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
    return own;
}

static inline void ws_float_mode_restore(ws_float_mode own) {
    if (_mm_getcsr() != own) _mm_setcsr(own);
}
#else
#include <fenv.h>

typedef fenv_t ws_float_mode;

static inline ws_float_mode ws_float_mode_reset(void) {
    ws_float_mode own;
    fegetenv(&own);
    fesetenv(FE_DFL_ENV);
    return own;
}

static inline void ws_float_mode_restore(ws_float_mode own) { fesetenv(&own); }
#endif
