/* What becomes of MPI's datatypes and operators in a reduction. */
#pragma once

#include "real.h"
#include "wiresum.h"

typedef enum { WS_ONLY_MPI = '-', WS_HOSTS = 'h', WS_SWITCHES = 's' } ws_adder;

typedef struct {
    ws_adder adder;
    wiresum_type type;
    wiresum_op op;
} ws_arithmetic;

/* `rules` come from the helper, which has them from wiresum.common.mpi_rules. */
void ws_elements_learn(const char *rules);
ws_arithmetic ws_arithmetic_of(MPI_Datatype type, MPI_Op op);
