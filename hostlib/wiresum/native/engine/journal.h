/* Where a rank's time goes, call by call, for `wiresum explain` and `wiresum timeline`.
 *
 * Collectives end in order, so the journal follows the oldest one that is pending. That one first
 * waits until all ranks have made the call, and then moves its data. */
#pragma once

#include "engine/work.h"

#define WS_JOURNAL_SPANS 256

/* The time for which one collective was the oldest. */
typedef struct {
    uint8_t signature[WS_SIGNATURE_BYTES];
    uint64_t number;
    uint64_t calls; /* In a full journal, the last span stands for all later calls too. */
    ws_time began, agreed, ended;
} ws_span;

typedef struct {
    ws_time noted_at, calling, moving; /* The last two are totals. */
    bool is_calling, is_moving;
    ws_span current;
    unsigned count;
    ws_span spans[WS_JOURNAL_SPANS];
} ws_journal;

/* Call it after the work advances, and after a collective is posted, which may end in one advance.
 */
void ws_journal_note(ws_journal *journal, const ws_work *work);
