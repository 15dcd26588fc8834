/* Tells apart the jobs that share a socket, by the job id and epoch in each datagram. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

#define WS_DEMUX_BUCKETS 1024

/* The caller embeds this, and fills in the first two members. */
typedef struct ws_binding {
    uint16_t job;
    uint32_t epoch;
    struct ws_binding *next;
} ws_binding;

typedef struct ws_unclaimed ws_unclaimed;

/* Zeros make an empty one. */
typedef struct {
    ws_binding *bindings[WS_DEMUX_BUCKETS];
    uint32_t ended_epochs[WS_DEMUX_BUCKETS];
    ws_unclaimed *oldest, *newest;
    size_t unclaimed_bytes;
} ws_demux;

/* `is_shared` says that the datagram came through shared memory. */
typedef void ws_datagram_handler(void *context, const uint8_t *datagram, size_t length,
                                 bool is_shared);

/* Hands over the datagrams that came for this job before it was bound. */
void ws_demux_bind(ws_demux *demux, ws_binding *binding, ws_datagram_handler *handler,
                   void *context);
void ws_demux_unbind(ws_demux *demux, ws_binding *binding);

/* NULL if no job claims the datagram. A peer may have been admitted a moment sooner, so a copy of
 * it is then kept for a while, unless its job has ended here. */
ws_binding *ws_demux_route(ws_demux *demux, const uint8_t *datagram, size_t length, bool is_shared,
                           ws_time now);

/* Hands over the datagrams that nobody claimed in time. Returns when to call again. */
ws_time ws_demux_expire(ws_demux *demux, ws_time now, ws_datagram_handler *handler, void *context);
