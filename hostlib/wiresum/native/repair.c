/* Notices that a result is missing and asks the chunk's owner, who has it or rebuilds it from the
 * ranks' contributions. None of this touches a switch's slots. */
#include "state.h"

/* Bounds the burst of requests for a lost tail. */
#define MOST_SUSPECTED 64

static void restart_silence(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    ws_time wait = ws_backed_off(ws_silence(&stream->roundtrip), stream->silences);
    stream->silence_at = stream->in_flight ? engine->now + ws_staggered(engine, wait) : WS_NEVER;
}

static void ask_by(ws_stream *stream, ws_chunk *chunk, ws_time overdue_at) {
    chunk->ask_at = ws_earlier(chunk->ask_at, overdue_at);
    stream->ask_at = ws_earlier(stream->ask_at, overdue_at);
}

/* A full buffer drops a run of chunks, and no later result need come to expose them: a rank with a
 * smaller window sends no further. So while results come only by repair, age makes a chunk overdue.
 */
static void suspect_tail(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    if (stream->suspected < stream->frontier) stream->suspected = stream->frontier;
    if (!stream->is_tail_lost) return;
    uint64_t end = ws_smaller(stream->next, stream->frontier + MOST_SUSPECTED);
    for (; stream->suspected < end; stream->suspected++) {
        ws_chunk *chunk = ws_chunk_at(engine, stream->suspected);
        if (!chunk->is_opening)
            ask_by(stream, chunk, chunk->sent_at + ws_patience(&stream->roundtrip));
    }
}

void ws_repair_sent(ws_engine *engine) {
    suspect_tail(engine);
    if (engine->stream.silence_at == WS_NEVER) restart_silence(engine);
}

/* Ranks send in order, so a result shows that they have all sent every earlier chunk. */
void ws_repair_result(ws_engine *engine, const ws_header *result) {
    ws_stream *stream = &engine->stream;
    if (result->sequence >= stream->frontier)
        stream->is_tail_lost =
            result->flags & WS_REPAIR && !ws_chunk_at(engine, result->sequence)->is_opening;
    for (; stream->frontier <= result->sequence; stream->frontier++)
        if (!ws_has_result(engine, stream->frontier))
            ask_by(stream, ws_chunk_at(engine, stream->frontier),
                   engine->now + ws_patience(&stream->roundtrip));
    suspect_tail(engine);
    stream->silences = 0;
    restart_silence(engine);
}

void ws_repair_supply(ws_engine *engine, uint64_t sequence) {
    ws_packet packet = ws_chunk_at(engine, sequence)->contribution;
    unsigned owner = ws_owner(engine, sequence);
    if (packet.header.sequence != sequence) return;
    if (packet.header.kind == WS_CONTRIBUTION) packet.header.kind = WS_PIECE;
    packet.header.flags = WS_REPAIR;
    if (owner == engine->config.rank) {
        ws_gather_add(engine, &packet);
    } else {
        ws_transmit(engine, &packet, owner, 0);
        engine->statistics.retransmits++;
    }
}

static void ask(ws_engine *engine, uint64_t sequence) {
    unsigned owner = ws_owner(engine, sequence);
    engine->stream.in_repair += ws_chunk_at(engine, sequence)->asks++ == 0;
    engine->statistics.repair_requests++;
    if (owner == engine->config.rank)
        ws_gather_answer(engine, sequence, owner);
    else
        ws_signal(engine, WS_ASK, sequence, owner);
}

/* An owner that wants a chunk not yet sent is ahead, so what holds this rank up may well exist. */
void ws_repair_collect(ws_engine *engine, uint64_t sequence) {
    if (sequence < engine->stream.next)
        ws_repair_supply(engine, sequence);
    else if (engine->stream.in_flight)
        ask(engine, engine->stream.base);
}

static void ask_for_overdue(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    stream->ask_at = WS_NEVER;
    for (uint64_t sequence = stream->base; sequence < stream->suspected; sequence++) {
        ws_chunk *chunk = ws_chunk_at(engine, sequence);
        if (!chunk->collective) continue;
        if (chunk->ask_at <= engine->now) {
            ws_time wait = ws_backed_off(ws_patience(&stream->roundtrip), chunk->asks / 4);
            chunk->ask_at = engine->now + ws_staggered(engine, wait);
            ask(engine, sequence);
        }
        stream->ask_at = ws_earlier(stream->ask_at, chunk->ask_at);
    }
}

/* Silence may only mean that a rank is still computing, so ask little. Either chunk's result will
 * expose any others that are lost. */
static void break_silence(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    uint64_t oldest = stream->base, newest = stream->next - 1;
    engine->statistics.repair_timeouts++;
    stream->silences++;
    restart_silence(engine);
    ask(engine, oldest);
    if (newest != oldest && !ws_has_result(engine, newest)) ask(engine, newest);
}

ws_time ws_repair_advance(ws_engine *engine) {
    ws_stream *stream = &engine->stream;
    if (stream->ask_at <= engine->now) ask_for_overdue(engine);
    if (stream->silence_at <= engine->now) break_silence(engine);
    return ws_earlier(stream->ask_at, stream->silence_at);
}
