/* Sends the chunks of each collective in sequence order, and takes their results. */
#pragma once

#include "congestion/congestion.h"
#include "congestion/slot_limit.h"
#include "reduce/directions.h"
#include "reduce/homes.h"
#include "reduce/leader.h"
#include "reduce/merge.h"
#include "reduce/previews.h"

typedef struct {
    ws_endpoint *endpoint;
    ws_collective *first, *last; /* Those that are pending. */
    ws_collective *sending;      /* The first with chunks still to send. */
    uint64_t posted;
    ws_time timed_at;
    ws_route route;
    ws_congestion congestion;
    ws_slot_limit slots;
    ws_window window;
    ws_directions directions;
    ws_local_sums local_sums;
    ws_merger merger;
    ws_survey survey; /* These two are of the collective that is `sending`. */
    ws_homes homes;
    ws_previews previews;
} ws_stream;

/* For a zeroed stream. Free it even if this fails. */
bool ws_stream_init(ws_stream *stream, ws_endpoint *endpoint, ws_congestion_manager *manager);
void ws_stream_free(ws_stream *stream);
void ws_stream_post(ws_stream *stream, ws_collective *collective);
/* Sends what the limits allow. True if it stopped early, only to let other work run. */
bool ws_stream_send(ws_stream *stream);
void ws_stream_take_result(ws_stream *stream, const ws_packet *result);
void ws_stream_take_preview(ws_stream *stream, const ws_header *preview);
/* Takes a contribution, a piece, or the values of a rank or a domain. */
void ws_stream_merge(ws_stream *stream, const ws_packet *packet);
void ws_stream_take_part(ws_stream *stream, const ws_packet *part);
/* Sends this rank's part to the chunk's leader, unless it is sure to arrive already. */
void ws_stream_resend_part(ws_stream *stream, const ws_chunk *chunk);
void ws_stream_fail(ws_stream *stream);

static inline uint64_t ws_stream_finished(const ws_stream *stream) {
    return stream->first ? stream->first->number : stream->posted;
}
