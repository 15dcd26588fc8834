/* One session's socket and rings, and the thread that serves them.
 *
 * A caller that would only sleep until its call ends serves them itself instead, so that the call
 * never changes threads. It keeps them for a moment afterwards, since another call often follows,
 * and then the engine's thread takes them back. */
#pragma once

#include "io/rings.h"
#include "io/udp.h"

typedef struct ws_loop ws_loop;
typedef struct ws_task ws_task;

/* What a loop runs. It calls these with its lock held. */
typedef struct {
    ws_datagram_handler *receive; /* The context is the task. */
    /* Returns when to advance next. */
    ws_time (*advance)(ws_task *task, bool *has_completed);
} ws_task_kind;

/* The owner embeds this, and fills in the first two members. */
struct ws_task {
    ws_binding binding; /* First, so that a binding's address is its task's. */
    const ws_task_kind *kind;
    ws_task *next_due, *next_timed;
    bool is_due, is_timed;
    ws_time deadline;
};

/* What tasks may use while the lock is held. The transports go when the last user has left. */
typedef struct {
    ws_udp *udp;
    ws_rings *rings;  /* NULL unless memory is shared. */
    unsigned senders; /* Tasks with packets in flight, who count themselves. */
    ws_time now;
} ws_loop_state;

/* Finds or starts the socket's loop. Only its first user can bring `shared` memory, which the
 * others then repeat. NULL sets errno. */
ws_loop *ws_loop_join(int socket, const ws_shared_memory *shared);
/* Each user calls both once. Leaving ends the thread, and releasing frees the lock. */
void ws_loop_leave(ws_loop *loop);
void ws_loop_release(ws_loop *loop);

ws_loop_state *ws_loop_lock(ws_loop *loop);
/* First advances the tasks that are due, and sends what they have queued. */
void ws_loop_unlock(ws_loop *loop);

/* The rest need the lock. */
void ws_loop_add(ws_loop *loop, ws_task *task);
void ws_loop_remove(ws_loop *loop, ws_task *task);
void ws_loop_make_due(ws_loop *loop, ws_task *task);
/* Returns once the condition holds, or with false after the timeout. The condition is tried
 * whenever a task has completed something or been removed. */
bool ws_loop_wait(ws_loop *loop, bool (*condition)(const void *), const void *context,
                  ws_time timeout);
