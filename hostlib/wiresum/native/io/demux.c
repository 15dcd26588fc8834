#include "io/demux.h"

#include <stdlib.h>
#include <string.h>

#include "wire/packet.h"

#define UNCLAIMED_LIFETIME WS_SECOND
#define MOST_UNCLAIMED_BYTES (4 << 20)

struct ws_unclaimed {
    ws_unclaimed *next;
    ws_binding address;
    ws_time expires_at;
    bool is_shared;
    size_t length;
    uint8_t datagram[];
};

static ws_binding address_of(const uint8_t *datagram, size_t length) {
    /* A header begins with two other bytes, the job and the epoch. */
    uint64_t start = length < sizeof start ? 0 : ws_load_u64(datagram);
    return (ws_binding){.job = start >> 32, .epoch = start};
}

static bool is_same_job(const ws_binding *a, const ws_binding *b) {
    return a->job == b->job && a->epoch == b->epoch;
}

static void keep(ws_demux *demux, ws_binding address, const uint8_t *datagram, size_t length,
                 bool is_shared, ws_time now) {
    size_t bytes = sizeof(ws_unclaimed) + length;
    if (demux->unclaimed_bytes + bytes > MOST_UNCLAIMED_BYTES) return;
    ws_unclaimed *copy = malloc(bytes);
    if (!copy) return;
    *copy = (ws_unclaimed){NULL, address, now + UNCLAIMED_LIFETIME, is_shared, length};
    memcpy(copy->datagram, datagram, length);
    *(demux->oldest ? &demux->newest->next : &demux->oldest) = copy;
    demux->newest = copy;
    demux->unclaimed_bytes += bytes;
}

static void hand_over(ws_demux *demux, ws_unclaimed **link, ws_datagram_handler *handler,
                      void *context) {
    ws_unclaimed *copy = *link;
    *link = copy->next;
    demux->unclaimed_bytes -= sizeof *copy + copy->length;
    handler(context, copy->datagram, copy->length, copy->is_shared);
    free(copy);
}

void ws_demux_bind(ws_demux *demux, ws_binding *binding, ws_datagram_handler *handler,
                   void *context) {
    ws_binding **bucket = &demux->bindings[binding->job % WS_DEMUX_BUCKETS];
    binding->next = *bucket;
    *bucket = binding;
    for (ws_unclaimed **link = &demux->oldest; *link;) {
        if (is_same_job(&(*link)->address, binding)) {
            hand_over(demux, link, handler, context);
        } else {
            demux->newest = *link;
            link = &(*link)->next;
        }
    }
}

void ws_demux_unbind(ws_demux *demux, ws_binding *binding) {
    ws_binding **link = &demux->bindings[binding->job % WS_DEMUX_BUCKETS];
    while (*link != binding) link = &(*link)->next;
    *link = binding->next;
    demux->ended_epochs[binding->job % WS_DEMUX_BUCKETS] = binding->epoch;
}

ws_binding *ws_demux_route(ws_demux *demux, const uint8_t *datagram, size_t length, bool is_shared,
                           ws_time now) {
    ws_binding address = address_of(datagram, length);
    unsigned bucket = address.job % WS_DEMUX_BUCKETS;
    ws_binding *binding = demux->bindings[bucket];
    while (binding && !is_same_job(binding, &address)) binding = binding->next;
    bool has_ended = address.epoch && address.epoch == demux->ended_epochs[bucket];
    if (!binding && !has_ended) keep(demux, address, datagram, length, is_shared, now);
    return binding;
}

ws_time ws_demux_expire(ws_demux *demux, ws_time now, ws_datagram_handler *handler, void *context) {
    while (demux->oldest && demux->oldest->expires_at <= now)
        hand_over(demux, &demux->oldest, handler, context);
    return demux->oldest ? demux->oldest->expires_at : WS_NEVER;
}
