#include "message/pace.h"

#include <math.h>

/* A receive counts as this much further on, so a short one holds nothing back. */
#define SLACK_BYTES (16 * WS_BLOCK_BYTES)
/* On fast links the ranks take turns at the processors, and each needs work for a whole turn. */
#define LOOKAHEAD (2 * WS_MILLISECOND)
/* Part of a window is on its way. This share of it lets the lead grow with the path. */
#define LEAD_IN_WINDOWS 0.25

ws_pace ws_pace_now(const ws_pending *pending, ws_time now) {
    const ws_message *message = pending->of_collectives.first;
    if (!message) return (ws_pace){0};
    ws_pace pace = {message->after, 1};
    double foresight = 1 + (double)LOOKAHEAD / ws_later(now - message->started_at, LOOKAHEAD);
    for (; message && message->after == pace.collective; message = message->later) {
        double expected = message->bytes_done * foresight + SLACK_BYTES;
        if (message->is_receive && expected < message->length)
            pace.share = fmin(pace.share, expected / message->length);
    }
    return pace;
}

bool ws_pace_holds(ws_pace pace, const ws_message *send, double window) {
    return send->after && send->after == pace.collective &&
           send->offset > pace.share * send->length + LEAD_IN_WINDOWS * window;
}
