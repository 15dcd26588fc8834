#include "python/plan_table.h"

/* The followers of all rows come after the rows. */
typedef struct {
    uint64_t kind, peer, channel, buffer, offset, length, operand, waits_for, follower_count;
} step_row;

static bool is_within(uint64_t offset, uint64_t length, uint64_t total) {
    return offset <= total && length <= total - offset;
}

static bool read_step(const ws_plan *plan, const ws_plan_bounds *bounds, const step_row *row,
                      ws_step *step) {
    if (row->kind >= WS_STEP_KINDS || row->buffer >= bounds->buffer_count) return false;
    const Py_buffer *buffer = &bounds->buffers[row->buffer];
    if (!is_within(row->offset, row->length, buffer->len) ||
        (buffer->readonly && row->kind != WS_SEND))
        return false;
    *step = (ws_step){.kind = row->kind,
                      .message = {.peer = row->peer,
                                  .key = {{row->channel}},
                                  .data = (uint8_t *)buffer->buf + row->offset,
                                  .length = row->length,
                                  .is_receive = row->kind == WS_RECEIVE},
                      .first = row->operand,
                      .waits_for = row->waits_for,
                      .follower_count = row->follower_count};
    uint64_t lanes = row->length / sizeof(uint32_t);
    bool is_in_sum = plan->sum->exponents && is_within(row->operand, lanes, plan->sum->count);
    switch (row->kind) {
    case WS_ADD:
        step->addend = (uint8_t *)buffer->buf + row->operand;
        return is_within(row->operand, row->length, buffer->len);
    case WS_ENCODE: return is_in_sum;
    case WS_DECODE:
        return is_in_sum && is_within(row->operand - plan->sum->first_kept, lanes, plan->sum->kept);
    default: return row->peer < bounds->size && row->peer != bounds->rank;
    }
}

bool ws_plan_read(ws_plan *plan, const Py_buffer *table, const ws_plan_bounds *bounds) {
    size_t count = plan->step_count;
    if (count > table->len / sizeof(step_row)) return false;
    const step_row *rows = table->buf;
    const uint64_t *follower = (const uint64_t *)(rows + count);
    const uint64_t *end = (const uint64_t *)table->buf + table->len / sizeof(uint64_t);
    for (size_t i = 0; i < count; i++) {
        ws_step *step = &plan->steps[i];
        if (!read_step(plan, bounds, &rows[i], step) ||
            step->follower_count > (size_t)(end - follower))
            return false;
        for (step->followers = follower; follower < step->followers + step->follower_count;)
            if (*follower++ >= count) return false;
    }
    return true;
}
