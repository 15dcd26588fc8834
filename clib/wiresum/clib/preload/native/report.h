/* Counts what became of the program's calls. */
#pragma once

#include "collective.h"

typedef enum {
    WS_CARRIED,
    WS_ONE_HOST,
    WS_TOO_SMALL,
    WS_UNSUITED,
    WS_NOT_TRIED,
    WS_NOT_JOINED,
    WS_MPI_IS_FASTER,
    WS_FATES
} ws_fate;

const char *ws_name_of(ws_kind kind, bool blocks);
void ws_report_count(const ws_collective *call, bool blocks, ws_fate fate, long bytes);
/* Collective. Rank 0 prints the totals of all communicators. */
void ws_report_print(void);
