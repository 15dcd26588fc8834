/* Finds out who is faster, by timing MPI and wiresum on made-up calls of a few sizes.
 *
 * A race moves a small share of the bytes that the program's own calls have, so a communicator
 * that is little used pays little. It is repeated as those grow, which mends an unlucky verdict. */
#pragma once

#include <stdint.h>

#include "collective.h"
#include "wiresum.h"

enum { WS_SMALLEST_RACE = 32 << 10, WS_FIRST_RACE_TRAFFIC = 4 << 20, WS_RACE_SIZES = 5 };

/* For one kind and class of call on one communicator. It is the same on every rank. */
typedef struct {
    uint64_t traffic, raced_at; /* The bytes of such calls: by now, and by the latest race. */
    bool is_won[WS_RACE_SIZES];
} ws_record;

/* Calls of one kind and one class take about equally long. Those that do not reduce are plain. */
typedef enum { WS_PLAIN, WS_FIXED_POINT, WS_ON_HOSTS, WS_CLASSES } ws_class;
typedef ws_record ws_records[WS_KINDS][WS_CLASSES];

bool ws_race_is_due(const ws_record *record);
bool ws_race_is_won(const ws_record *record, long bytes);
/* Collective. */
void ws_race_all_due(ws_records records, wiresum_comm *job, MPI_Comm comm);
