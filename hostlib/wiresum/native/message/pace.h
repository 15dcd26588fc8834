/* Keeps the messages of a collective in step, so that they all end together.
 *
 * Each flow of an allgather or an alltoall shares links with the others. Left to their own windows
 * they drift apart, and one that ends early leaves a link idle. So a rank sends only a little more
 * of each message than it has received of its slowest. The message that is furthest behind in the
 * whole job is never held, so this cannot deadlock.
 *
 * This pace follows what has arrived of the same collective, and needs no state. That of
 * congestion/scatter_pace.h follows what another collective sends. An allgather may heed both. */
#pragma once

#include "message/pending.h"

typedef struct {
    const ws_collective *collective; /* The oldest with messages. Later ones queue behind it. */
    double share;                    /* Of each message that it sends, the part that is due. */
} ws_pace;

ws_pace ws_pace_now(const ws_pending *pending, ws_time now);
/* Whether a send is too far ahead to go on. Its flow's window is in bytes. */
bool ws_pace_holds(ws_pace pace, const ws_message *send, double window);
