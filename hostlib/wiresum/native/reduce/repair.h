/* Recovers a result that is overdue. The rank asks the chunk's owner, who has the result or
 * rebuilds it from the ranks' contributions. None of this touches a switch's slots. */
#pragma once

#include "reduce/stream.h"

/* These take a WS_ASK and a WS_COLLECT. */
void ws_repair_take_ask(ws_stream *stream, uint64_t sequence, unsigned asker);
void ws_repair_take_collect(ws_stream *stream, uint64_t sequence);
/* Returns when to call again. */
ws_time ws_repair_advance(ws_stream *stream);
