#include "codec/fold.h"

#include "base/vector.h"

#define SAME(value) (value)
#define IS_TRUE(value) ((value) != 0)

#define EACH(expression, Wide, load, store)                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
        Wide a = load(total[i]), b = load(next[i]);                                                \
        total[i] = store(expression);                                                              \
    }                                                                                              \
    break

/* Integers add and multiply as unsigned, where wrapping is defined. A NaN wins any comparison. */
#define DEFINE(name, Stored, Compared, Added, load, store, quotient)                               \
    WS_VECTORISED static void combine_##name(void *out, const void *in, size_t count,              \
                                             ws_operator op) {                                     \
        Stored *restrict total = out;                                                              \
        const Stored *restrict next = in;                                                          \
        switch (op) {                                                                              \
        case WS_MIN: EACH(a < b || IS_NAN(a) ? a : b, Compared, load, store);                      \
        case WS_MAX: EACH(a > b || IS_NAN(a) ? a : b, Compared, load, store);                      \
        case WS_PROD: EACH(a * b, Added, load, store);                                             \
        default: EACH(a + b, Added, load, store);                                                  \
        }                                                                                          \
    }                                                                                              \
    static void divide_##name(void *out, size_t count, int ranks) {                                \
        Stored *total = out;                                                                       \
        for (size_t i = 0; i < count; i++) total[i] = store(quotient(load(total[i]), ranks));      \
    }

#define DIVIDE(a, n) ((a) / (n))
#define FLOOR_DIVIDE(a, n) ((a) / (n) - ((a) % (n) < 0))

#define IS_NAN(value) false
DEFINE(boolean, uint8_t, uint8_t, uint32_t, IS_TRUE, IS_TRUE, DIVIDE)
DEFINE(int8, int8_t, int8_t, uint32_t, SAME, SAME, FLOOR_DIVIDE)
DEFINE(uint8, uint8_t, uint8_t, uint32_t, SAME, SAME, DIVIDE)
DEFINE(int16, int16_t, int16_t, uint32_t, SAME, SAME, FLOOR_DIVIDE)
DEFINE(uint16, uint16_t, uint16_t, uint32_t, SAME, SAME, DIVIDE)
DEFINE(int32, int32_t, int32_t, uint32_t, SAME, SAME, FLOOR_DIVIDE)
DEFINE(uint32, uint32_t, uint32_t, uint32_t, SAME, SAME, DIVIDE)
DEFINE(int64, int64_t, int64_t, uint64_t, SAME, SAME, FLOOR_DIVIDE)
DEFINE(uint64, uint64_t, uint64_t, uint64_t, SAME, SAME, DIVIDE)
#undef IS_NAN
#define IS_NAN(value) ((value) != (value))
DEFINE(float16, uint16_t, float, float, ws_from_float16, ws_to_float16, DIVIDE)
DEFINE(bfloat16, uint16_t, float, float, ws_from_bfloat16, ws_to_bfloat16, DIVIDE)
DEFINE(float32, float, float, float, SAME, SAME, DIVIDE)
DEFINE(float64, double, double, double, SAME, SAME, DIVIDE)
DEFINE(long_double, long double, long double, long double, SAME, SAME, DIVIDE)

#define ARITHMETIC(name) {combine_##name, divide_##name}

static const struct {
    void (*combine)(void *out, const void *in, size_t count, ws_operator op);
    void (*divide)(void *out, size_t count, int ranks);
} arithmetic[WS_TYPE_COUNT] = {
    ARITHMETIC(boolean), ARITHMETIC(int8),        ARITHMETIC(uint8),    ARITHMETIC(int16),
    ARITHMETIC(uint16),  ARITHMETIC(int32),       ARITHMETIC(uint32),   ARITHMETIC(int64),
    ARITHMETIC(uint64),  ARITHMETIC(float16),     ARITHMETIC(bfloat16), ARITHMETIC(float32),
    ARITHMETIC(float64), ARITHMETIC(long_double),
};

void ws_fold_halves(uint16_t *out, const void *const *values, unsigned ranks, size_t first,
                    size_t count, ws_type type, unsigned divisor) {
    bool is_brain = type == WS_BFLOAT16;
    for (size_t i = first; i < first + count; i++) {
        float sum = -0.0f;
        for (unsigned rank = 0; rank < ranks; rank++) {
            uint16_t half = ((const uint16_t *)values[rank])[i];
            sum += is_brain ? ws_from_bfloat16(half) : ws_from_float16(half);
        }
        out[i] = is_brain ? ws_to_bfloat16(sum / divisor) : ws_to_float16(sum / divisor);
    }
}

void ws_fold(void *out, const void *const *values, unsigned ranks, size_t first, size_t count,
             ws_type type, ws_operator op) {
    /* A float16 sum can overflow where the average would not. */
    if (op == WS_AVG && (type == WS_FLOAT16 || type == WS_BFLOAT16)) {
        ws_fold_halves(out, values, ranks, first, count, type, ranks);
        return;
    }
    size_t offset = first * ws_type_bytes(type);
    uint8_t *total = (uint8_t *)out + offset;
    memcpy(total, (const uint8_t *)values[0] + offset, count * ws_type_bytes(type));
    for (unsigned rank = 1; rank < ranks; rank++)
        arithmetic[type].combine(total, (const uint8_t *)values[rank] + offset, count, op);
    if (op == WS_AVG) ws_divide(total, count, type, ranks);
}

void ws_divide(void *sums, size_t count, ws_type type, unsigned ranks) {
    arithmetic[type].divide(sums, count, ranks);
}
