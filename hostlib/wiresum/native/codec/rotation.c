#include "codec/rotation.h"

#include "base/vector.h"

#define HALF (WS_GROUP_VALUES / 2)

/* A value changes sign where its bit is set. They are the first bits of pi's fraction. */
static const uint32_t FLIPS[WS_GROUP_VALUES / 32] = {0x243f6a88, 0x85a308d3, 0x13198a2e,
                                                     0x03707344};

#define EACH_SIGN(...)                                                                             \
    for (unsigned word = 0; word < WS_GROUP_VALUES / 32; word++)                                   \
        for (unsigned bit = 0; bit < 32; bit++) {                                                  \
            size_t i = 32 * word + bit;                                                            \
            int32_t sign = 1 - 2 * (int32_t)(FLIPS[word] >> bit & 1);                              \
            __VA_ARGS__;                                                                           \
        }

/* Pairs neighbours, and moves them so that the next pass pairs those twice as far apart. All passes
 * are then alike, and fill whole vectors. */
#define PASS(to, from)                                                                             \
    for (size_t i = 0; i < HALF; i++) {                                                            \
        (to)[i] = (from)[2 * i] + (from)[2 * i + 1];                                               \
        (to)[i + HALF] = (from)[2 * i] - (from)[2 * i + 1];                                        \
    }

/* Seven passes, which overwrite `from`. */
#define TRANSFORM(to, from)                                                                        \
    for (unsigned pair = 0; pair < 3; pair++) {                                                    \
        PASS(to, from)                                                                             \
        PASS(from, to)                                                                             \
    }                                                                                              \
    PASS(to, from)

WS_VECTORISED void ws_rotate(float *restrict rotated, const float *restrict values, size_t count) {
    _Alignas(64) float signs[WS_GROUP_VALUES], group[WS_GROUP_VALUES];
    EACH_SIGN(signs[i] = sign * (1.0f / WS_GROUP_VALUES));
    for (size_t first = 0; first < count; first += WS_GROUP_VALUES) {
        for (size_t i = 0; i < WS_GROUP_VALUES; i++) group[i] = values[first + i] * signs[i];
        TRANSFORM(rotated + first, group);
    }
}

WS_VECTORISED void ws_rotate_back(int32_t *units, size_t count) {
    _Alignas(64) int32_t signs[WS_GROUP_VALUES], group[WS_GROUP_VALUES];
    EACH_SIGN(signs[i] = sign);
    for (size_t first = 0; first < count; first += WS_GROUP_VALUES) {
        TRANSFORM(group, units + first);
        for (size_t i = 0; i < WS_GROUP_VALUES; i++) units[first + i] = group[i] * signs[i];
    }
}
