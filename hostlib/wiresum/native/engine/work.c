#include "engine/work.h"

#include "reduce/repair.h"

bool ws_work_init(ws_work *work, ws_endpoint *endpoint, ws_congestion_manager *manager) {
    work->endpoint = endpoint;
    work->plans = (ws_plans){.endpoint = endpoint, .messages = &work->messages};
    return ws_messages_init(&work->messages, endpoint, manager) &&
           ws_stream_init(&work->stream, endpoint, manager);
}

void ws_work_free(ws_work *work) {
    ws_work_abort(work, WS_ABORTED);
    ws_messages_free(&work->messages);
    if (work->stream.endpoint) ws_stream_free(&work->stream);
}

void ws_work_receive(ws_work *work, const ws_packet *packet) {
    const ws_header *header = &packet->header;
    switch (header->kind) {
    case WS_RESULT: ws_stream_take_result(&work->stream, packet); break;
    case WS_CONTRIBUTION:
    case WS_PIECE:
    case WS_REDUCED:
    case WS_VALUES: ws_stream_merge(&work->stream, packet); break;
    case WS_PART: ws_stream_take_part(&work->stream, packet); break;
    case WS_ASK: ws_repair_take_ask(&work->stream, header->sequence, header->source); break;
    case WS_COLLECT: ws_repair_take_collect(&work->stream, header->sequence); break;
    case WS_PREVIEW: ws_stream_take_preview(&work->stream, header); break;
    case WS_SEGMENT: ws_messages_take_segment(&work->messages, packet); break;
    case WS_ACK: ws_outflow_take_ack(&work->messages.out, header); break;
    }
}

ws_time ws_work_advance(ws_work *work) {
    if (work->failure.cause) return WS_NEVER;
    ws_time next = ws_stream_send(&work->stream) ? work->endpoint->now : WS_NEVER;
    next = ws_earlier(next, ws_repair_advance(&work->stream));
    ws_messages_open_gate(&work->messages);
    next = ws_earlier(next, ws_plans_advance(&work->plans, work->stream.first));
    if (work->plans.has_failed && !work->endpoint->out_of_memory) ws_work_abort(work, WS_ABORTED);
    next = ws_earlier(next, ws_inflow_advance(&work->messages.in));
    next = ws_earlier(next, ws_outflow_advance(&work->messages.out));
    if (work->endpoint->out_of_memory) ws_work_abort(work, WS_OUT_OF_MEMORY);
    return next;
}

void ws_work_fail(ws_work *work, const ws_failure *failure) {
    if (work->failure.cause) return;
    work->failure = *failure;
    ws_stream_fail(&work->stream);
    ws_messages_fail(&work->messages);
    ws_plans_fail(&work->plans);
}

void ws_work_abort(ws_work *work, ws_cause cause) {
    ws_work_fail(work, &(ws_failure){.cause = cause, .witness = work->endpoint->config.rank});
}

const ws_collective *ws_oldest_collective(const ws_work *work) {
    const ws_plan *plan = work->plans.first;
    const ws_message *message = work->messages.pending.of_collectives.first;
    const ws_collective *oldest = work->stream.first;
    const ws_collective *others[] = {plan ? plan->after : NULL, message ? message->after : NULL};
    for (int i = 0; i < 2; i++)
        if (others[i] && (!oldest || others[i]->number < oldest->number)) oldest = others[i];
    return oldest;
}

bool ws_is_in_collective(const ws_work *work) {
    return work->messages.pending.gated.first || ws_oldest_collective(work);
}

bool ws_is_waiting(const ws_work *work) {
    return work->messages.pending.awaited.first || ws_is_in_collective(work);
}

bool ws_awaits_any_rank(const ws_work *work) {
    if (ws_is_in_collective(work)) return true;
    for (const ws_message *each = work->messages.pending.awaited.first; each; each = each->later)
        if (each->is_receive && each->peer == WS_ALL_PEERS) return true;
    return false;
}

bool ws_has_pending(const ws_work *work) {
    return work->messages.pending.idle.first || ws_is_waiting(work);
}

ws_ranks ws_awaited(const ws_work *work) {
    if (work->stream.first) return work->endpoint->others;
    ws_ranks awaited = ws_messages_senders(&work->messages);
    ws_outflow_awaited(&work->messages.out, &awaited, &awaited);
    return awaited;
}

static void consider(const ws_work *work, ws_stall *first, ws_deadline deadline,
                     ws_time progress_at, const ws_message *message) {
    ws_stall stall = {ws_later(deadline.since, progress_at),
                      deadline.timeout ? deadline.timeout : work->endpoint->config.timeout,
                      message};
    if (!first->timeout || stall.since + stall.timeout < first->since + first->timeout)
        *first = stall;
}

ws_stall ws_first_stall(const ws_work *work, ws_time progress_at) {
    ws_stall first = {0};
    const ws_collective *collective = ws_oldest_collective(work);
    if (collective) consider(work, &first, collective->deadline, progress_at, NULL);
    for (const ws_message *each = work->messages.pending.awaited.first; each; each = each->later)
        consider(work, &first, each->deadline, progress_at, each);
    return first;
}
