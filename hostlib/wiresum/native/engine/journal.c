#include "engine/journal.h"

static void file_span(ws_journal *journal) {
    const ws_span *span = &journal->current;
    ws_span *last = journal->count ? &journal->spans[journal->count - 1] : NULL;
    /* A call comes back if its handshake ended before its messages were posted. */
    if (!last || (last->number != span->number && journal->count < WS_JOURNAL_SPANS)) {
        journal->spans[journal->count++] = *span;
        return;
    }
    last->calls += last->number != span->number;
    last->number = span->number;
    last->ended = span->ended;
}

void ws_journal_note(ws_journal *journal, const ws_work *work) {
    const ws_collective *oldest = ws_oldest_collective(work);
    ws_span *span = &journal->current;
    ws_time now = work->endpoint->now, passed = now - journal->noted_at;
    journal->noted_at = now;
    if (journal->is_moving) journal->moving += passed;
    if (journal->is_calling) {
        journal->calling += passed;
        span->ended = now;
        if (!journal->is_moving) span->agreed = now;
    }
    bool goes_on = journal->is_calling && oldest && oldest->number == span->number;
    if (journal->is_calling && !goes_on) file_span(journal);
    if (oldest && !goes_on) {
        *span = (ws_span){{0}, oldest->number, 1, now, now, now};
        memcpy(span->signature, oldest->signature, WS_SIGNATURE_BYTES);
    }
    journal->is_calling = oldest;
    journal->is_moving = oldest && oldest->agreed;
}
