/* How an event loop's threads sleep, and what wakes them.
 *
 * Datagrams wake only one of them: the engine's thread while it listens, and otherwise the caller
 * that has taken the loop over. The timer is the engine thread's, and the nudge is the caller's. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

typedef struct {
    int socket, doorbell; /* Not its own. The doorbell is -1 unless memory is shared. */
    int timer, nudge, epoll;
    ws_time timer_at;
    bool thread_listens;
} ws_wakeups;

/* Why a sleep ended. */
enum { WS_BY_SOCKET = 1, WS_BY_DOORBELL = 2, WS_BY_TIMER = 4, WS_BY_NUDGE = 8 };

/* False sets errno. Either way, close it later. */
bool ws_wakeups_open(ws_wakeups *wakeups, int socket);
bool ws_wakeups_add_doorbell(ws_wakeups *wakeups, int doorbell);
/* Closing again does nothing. */
void ws_wakeups_close(ws_wakeups *wakeups);

/* Neither of these wakes the engine's thread, unless something is due. */
void ws_wakeups_set_listening(ws_wakeups *wakeups, bool thread_listens);
void ws_wakeups_set_timer(ws_wakeups *wakeups, ws_time time);
void ws_wakeups_nudge(const ws_wakeups *wakeups);

/* These two need no lock. A caller passes a copy that it made under the lock. */
unsigned ws_sleep_as_thread(const ws_wakeups *wakeups, bool blocks);
unsigned ws_sleep_as_caller(const ws_wakeups *wakeups, ws_time timeout);
/* Resets whatever ended a sleep. */
void ws_wakeups_clear(ws_wakeups *wakeups, unsigned causes);
