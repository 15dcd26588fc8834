#include "elements.h"

#include <stdio.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { OPERATORS = WIRESUM_PROD - WIRESUM_SUM + 1, MOST_TYPES = 64 };

static char adders[WIRESUM_COMPLEX128 * OPERATORS + 1];
static struct {
    MPI_Datatype theirs;
    wiresum_type ours;
} types[MOST_TYPES];
static size_t type_count;

/* The size of a type such as MPI_LONG or MPI_REAL depends on how MPI was built. `by_size` has our
 * types of 1, 2, 4, 8 and 16 bytes. */
static void learn(const MPI_Datatype *family, size_t count, const wiresum_type by_size[5]) {
    for (size_t i = 0; i < count; i++) {
        int size = 0;
        if (family[i] != MPI_DATATYPE_NULL) REAL(Type_size)(family[i], &size);
        for (int power = 0; power < 5; power++) {
            if (size != 1 << power || !by_size[power]) continue;
            types[type_count].theirs = family[i];
            types[type_count++].ours = by_size[power];
        }
    }
}

void ws_elements_learn(const char *rules) {
    snprintf(adders, sizeof adders, "%.*s", (int)sizeof adders - 1, rules);
    const MPI_Datatype integers[] = {
        MPI_SIGNED_CHAR, MPI_SHORT,    MPI_INT,     MPI_LONG,    MPI_LONG_LONG,
        MPI_INT8_T,      MPI_INT16_T,  MPI_INT32_T, MPI_INT64_T, MPI_INTEGER,
#ifdef MPI_INTEGER4 /* Open MPI without Fortran has none of those with a size in their name. */
        MPI_INTEGER4,    MPI_INTEGER8,
#endif
    };
    const MPI_Datatype naturals[] = {
        MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT,     MPI_UNSIGNED,
        MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T,
        MPI_UINT16_T,      MPI_UINT32_T,           MPI_UINT64_T,
    };
    const MPI_Datatype reals[] = {
        MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION,
#ifdef MPI_REAL4
        MPI_REAL4, MPI_REAL8,
#endif
    };
    const MPI_Datatype complexes[] = {
        MPI_C_FLOAT_COMPLEX,    MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
        MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX,          MPI_DOUBLE_COMPLEX,
#ifdef MPI_COMPLEX8
        MPI_COMPLEX8,           MPI_COMPLEX16,
#endif
    };
    learn(integers, LENGTH(integers),
          (wiresum_type[5]){WIRESUM_INT8, WIRESUM_INT16, WIRESUM_INT32, WIRESUM_INT64});
    learn(naturals, LENGTH(naturals),
          (wiresum_type[5]){WIRESUM_UINT8, WIRESUM_UINT16, WIRESUM_UINT32, WIRESUM_UINT64});
    learn(reals, LENGTH(reals), (wiresum_type[5]){[2] = WIRESUM_FLOAT32, WIRESUM_FLOAT64});
    learn(complexes, LENGTH(complexes),
          (wiresum_type[5]){[3] = WIRESUM_COMPLEX64, WIRESUM_COMPLEX128});
}

ws_arithmetic ws_arithmetic_of(MPI_Datatype type, MPI_Op op) {
    wiresum_op ours = op == MPI_SUM    ? WIRESUM_SUM
                      : op == MPI_MIN  ? WIRESUM_MIN
                      : op == MPI_MAX  ? WIRESUM_MAX
                      : op == MPI_PROD ? WIRESUM_PROD
                                       : 0;
    for (size_t i = 0; ours && i < type_count; i++) {
        if (types[i].theirs != type) continue;
        wiresum_type element = types[i].ours;
        ws_adder adder = adders[(element - WIRESUM_BOOL) * OPERATORS + ours - WIRESUM_SUM];
        return (ws_arithmetic){adder, element, ours};
    }
    return (ws_arithmetic){.adder = WS_ONLY_MPI};
}
