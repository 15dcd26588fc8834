/* Knows which pending work has a deadline, and which of it will be the first to time out.
 *
 * A collective has one from the moment that it is posted, since every rank is due to make it. A
 * message between two ranks has one only while somebody waits for it. */
#include "state.h"

static void leave_list(ws_message *message) {
    ws_list *list = message->list;
    if (!list) return;
    *(message->earlier ? &message->earlier->later : &list->first) = message->later;
    *(message->later ? &message->later->earlier : &list->last) = message->earlier;
    message->list = NULL;
}

static void move_to(ws_list *list, ws_message *message) {
    leave_list(message);
    message->list = list;
    message->earlier = list->last;
    message->later = NULL;
    *(list->last ? &list->last->later : &list->first) = message;
    list->last = message;
}

void ws_deadlines_track(ws_engine *engine, ws_message *message) {
    move_to(message->after ? &engine->of_collectives : &engine->idle, message);
}

void ws_settle_message(ws_engine *engine, ws_message *message, ws_outcome outcome) {
    leave_list(message);
    ws_settle(engine, &message->outcome, outcome);
}

void ws_engine_await(ws_engine *engine, ws_message *message, bool begins, ws_time now) {
    if (message->after || message->outcome != WS_PENDING) return;
    if (begins && !message->waiters++) {
        message->deadline.since = now;
        move_to(&engine->awaited, message);
    } else if (!begins && message->waiters && !--message->waiters) {
        move_to(&engine->idle, message);
    }
}

void ws_engine_set_timeout(ws_engine *engine, ws_time timeout) { engine->config.timeout = timeout; }

/* Later collectives queue behind it, so their own timeouts do not run yet. */
static const ws_collective *oldest_collective(const ws_engine *engine) {
    const ws_collective *oldest = engine->stream.first;
    const ws_collective *others[] = {
        engine->plans ? engine->plans->after : NULL,
        engine->of_collectives.first ? engine->of_collectives.first->after : NULL,
    };
    for (int i = 0; i < 2; i++)
        if (others[i] && (!oldest || others[i]->number < oldest->number)) oldest = others[i];
    return oldest;
}

bool ws_is_in_collective(const ws_engine *engine) {
    return engine->gated.first || oldest_collective(engine);
}

bool ws_is_waiting(const ws_engine *engine) {
    return engine->awaited.first || ws_is_in_collective(engine);
}

ws_message *ws_next_own_message(const ws_engine *engine, const ws_message *previous) {
    ws_message *next = previous ? previous->later : engine->awaited.first;
    return next || (previous && previous->list == &engine->idle) ? next : engine->idle.first;
}

bool ws_has_pending(const ws_engine *engine) { return engine->idle.first || ws_is_waiting(engine); }

static void consider(const ws_engine *engine, ws_stall *first, ws_deadline deadline,
                     ws_time progress_at, const ws_message *message) {
    ws_stall stall = {ws_later(deadline.since, progress_at),
                      deadline.timeout ? deadline.timeout : engine->config.timeout, message};
    if (!first->timeout || stall.since + stall.timeout < first->since + first->timeout)
        *first = stall;
}

ws_stall ws_first_stall(const ws_engine *engine, ws_time progress_at) {
    ws_stall first = {0};
    const ws_collective *collective = oldest_collective(engine);
    if (collective) consider(engine, &first, collective->deadline, progress_at, NULL);
    for (const ws_message *message = engine->awaited.first; message; message = message->later)
        consider(engine, &first, message->deadline, progress_at, message);
    return first;
}
