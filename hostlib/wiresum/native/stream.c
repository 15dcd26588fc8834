/* Sends the chunks of each collective in sequence order, and takes their results. */
#include <sys/mman.h>

#include "state.h"

#define LEAST_IN_FLIGHT 8
#define UNHURRIED_IN_FLIGHT 32
#define INITIAL_IN_FLIGHT 48

static size_t datagram_bytes(const ws_engine *engine) {
    return WS_HEADER_BYTES + engine->payload_bytes;
}

bool ws_stream_init(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    unsigned window = engine->config.window;
    stream->chunks = calloc(2 * window, sizeof *stream->chunks);
    /* The kernel may still send from these pages once freed, so the heap must not reuse them. */
    void *pages = mmap(NULL, 2 * window * datagram_bytes(engine), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stream->datagrams = pages == MAP_FAILED ? NULL : pages;
    stream->exponents = calloc(window, sizeof *stream->exponents);
    stream->ask_at = stream->silence_at = WS_NEVER;
    ws_congestion_init(&stream->congestion, &engine->governor, LEAST_IN_FLIGHT,
                       UNHURRIED_IN_FLIGHT / engine->config.blocks,
                       INITIAL_IN_FLIGHT / engine->config.blocks, window);
    ws_fit_init(&stream->fit, window);
    return stream->chunks && stream->datagrams && stream->exponents;
}

void ws_stream_free(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    if (stream->datagrams)
        munmap(stream->datagrams, 2 * engine->config.window * datagram_bytes(engine));
    free(stream->chunks);
    free(stream->exponents);
}

/* Counts as it goes, so that a rank that is still waiting is seen to wait. */
static void account_time(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    if (stream->first) engine->statistics.collective_nanoseconds += engine->now - stream->timed_at;
    stream->timed_at = engine->now;
}

void ws_stream_post(ws_engine *engine, ws_collective *collective) {
    ws_stream *stream = &engine->stream;
    account_time(engine);
    ws_payload_plan(engine, collective);
    collective->number = stream->posted++;
    *(stream->first ? &stream->last->next : &stream->first) = collective;
    stream->last = collective;
    if (!stream->sending) stream->sending = collective;
}

static void send_chunk(ws_engine *engine, ws_collective *collective) {
    ws_stream *stream = &engine->stream;
    uint64_t sequence = stream->next++;
    uint8_t *payload =
        stream->datagrams + ws_place(engine, sequence) * datagram_bytes(engine) + WS_HEADER_BYTES;
    ws_chunk *chunk = ws_chunk_at(engine, sequence);
    *chunk = (ws_chunk){
        .contribution = {.header = {.sequence = sequence}, .payload = payload},
        .collective = collective,
        .is_opening = !collective->opened,
        .sent_at = engine->now,
        .ask_at = WS_NEVER,
    };
    ws_ranks_add(&chunk->contribution.header.ranks, engine->config.rank);
    if (chunk->is_opening) {
        collective->opened = true;
        ws_opening_fill(engine, chunk, payload);
    } else {
        chunk->index = collective->chunks_sent++;
        memcpy(chunk->exponents, ws_lane_exponents(engine, sequence), WS_MAX_BLOCKS);
        ws_payload_fill(engine, chunk, payload);
        ws_congestion_sent(&stream->congestion, engine->now);
    }
    ws_seal(engine, &chunk->contribution);
    if (collective->chunks_sent == collective->chunks) stream->sending = collective->next;
    stream->in_flight++;
    ws_repair_sent(engine);

    ws_kind kind = chunk->contribution.header.kind;
    unsigned owner = ws_owner(engine, sequence);
    if (kind == WS_PIECE || (kind == WS_VALUES && owner == engine->config.rank))
        ws_gather_add(engine, &chunk->contribution);
    else
        ws_transmit_kept(engine, &chunk->contribution, owner);
}

static bool may_send(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    const ws_collective *collective = stream->sending;
    /* Data waits for agreement, or ranks with different lengths would run into the next call. */
    if (!collective || (collective->opened && !collective->agreed)) return false;
    if (stream->next >= stream->base + engine->config.window) return false;
    /* A chunk in repair has left the network, but repair too must stay bounded. */
    unsigned excused = ws_smaller(stream->in_repair, stream->congestion.window);
    bool needs_slots = collective->in_lanes && collective->route == WS_THROUGH_SWITCHES;
    if (needs_slots && stream->in_flight - excused >= stream->fit.limit) return false;
    /* A host that merges gets other ranks' parts as well as results. */
    unsigned fitting = ws_buffer_share(&engine->governor, 1) / 3 * 2;
    if (!needs_slots && stream->in_flight - excused > fitting) return false;
    return ws_congestion_allows(&stream->congestion, stream->in_flight - excused);
}

bool ws_stream_send(ws_engine *engine) {
    account_time(engine);
    for (unsigned sent = 0; sent < WS_MAX_WINDOW; sent++) {
        if (!may_send(engine)) return false;
        send_chunk(engine, engine->stream.sending);
    }
    return true;
}

static bool is_finished(const ws_collective *collective) {
    return collective->agreed && collective->chunks_done == collective->chunks;
}

/* Collectives end in the order in which they were posted. */
static void settle_finished(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    while (stream->first && is_finished(stream->first)) {
        ws_collective *collective = stream->first;
        stream->first = collective->next;
        ws_settle(engine, &collective->outcome, collective->signatures ? WS_MISMATCH : WS_DONE);
    }
}

static bool take_verdict(ws_engine *engine, ws_collective *collective, const ws_packet *verdict) {
    ws_stream *stream = &engine->stream;
    if (!ws_opening_accept(engine, collective, verdict)) return false;
    collective->agreed = true;
    if (collective->signatures) {
        collective->chunks = 0;
        if (stream->sending == collective) stream->sending = collective->next;
    }
    if (collective->chunks && collective->route != stream->route) {
        stream->route = collective->route;
        ws_congestion_path_changed(&stream->congestion);
    }
    return true;
}

static bool take_data(ws_engine *engine, const ws_chunk *chunk, const ws_packet *result) {
    ws_stream *stream = &engine->stream;
    ws_collective *collective = chunk->collective;
    uint8_t flags = result->header.flags;
    if (result->length != chunk->contribution.length) return false;
    ws_payload_deliver(engine, chunk, result->payload);
    collective->chunks_done++;
    if (chunk->index + engine->config.window < collective->chunks)
        memcpy(ws_lane_exponents(engine, result->header.sequence), result->header.exponents,
               WS_MAX_BLOCKS);

    ws_time trip = flags & WS_REPAIR ? 0 : ws_later(engine->now - chunk->sent_at, 1);
    if (trip)
        ws_roundtrip_sample(&stream->roundtrip, trip);
    else
        ws_congestion_lost(&stream->congestion);
    ws_congestion_delivered(&stream->congestion, engine->now, trip, flags & WS_CONGESTED);
    if (trip && chunk->contribution.header.kind == WS_CONTRIBUTION)
        ws_fit_take(&stream->fit, (ws_fit_sample){.sequence = result->header.sequence,
                                                  .next_sequence = stream->next,
                                                  .in_flight = stream->in_flight,
                                                  .trip = trip,
                                                  .missed = !(flags & WS_BY_SWITCH)});
    ws_statistics *statistics = &engine->statistics;
    ++*(flags & WS_BY_SWITCH ? &statistics->chunks_in_switch : &statistics->chunks_on_host);
    statistics->chunks_repaired += !trip;
    statistics->chunks_marked += flags & WS_CONGESTED;
    return true;
}

void ws_stream_result(ws_engine *engine, const ws_packet *result) {
    ws_stream *stream = &engine->stream;
    uint64_t sequence = result->header.sequence;
    if (sequence >= stream->next || ws_has_result(engine, sequence)) return;
    ws_chunk *chunk = ws_chunk_at(engine, sequence);
    if (memcmp(&result->header.ranks, &engine->everyone, sizeof(ws_ranks)) ||
        !(chunk->is_opening ? take_verdict(engine, chunk->collective, result)
                            : take_data(engine, chunk, result))) {
        engine->statistics.packets_damaged++;
        return;
    }
    chunk->collective = NULL;
    stream->in_flight--;
    stream->in_repair -= chunk->asks > 0;
    while (ws_has_result(engine, stream->base)) stream->base++;
    account_time(engine);
    engine->liveness.progress_at = engine->now;
    ws_repair_result(engine, &result->header);
    ws_gather_finish(engine, result);
    settle_finished(engine);
}

void ws_stream_fail(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    /* From here on `posted` counts only the collectives that finished. */
    if (stream->first) stream->posted = stream->first->number;
    while (stream->first) {
        ws_collective *collective = stream->first;
        stream->first = collective->next;
        ws_settle(engine, &collective->outcome, WS_FAILED);
    }
    stream->sending = NULL;
}
