/* The engine's entry points, and the way out for its packets. */
#include "state.h"

static bool is_valid(const ws_config *config) {
    unsigned window = config->window;
    return config->rank < config->size && config->size <= WS_MAX_RANKS && config->timeout > 0 &&
           config->blocks >= 1 && config->blocks <= WS_MAX_BLOCKS && window >= 1 &&
           window <= WS_MAX_WINDOW && !(window & (window - 1)) &&
           config->congestion.base < WS_BASE_COUNT;
}

ws_engine *ws_engine_new(const ws_config *config) {
    ws_engine *engine = is_valid(config) ? calloc(1, sizeof *engine) : NULL;
    if (!engine) return NULL;
    engine->config = *config;
    engine->governor.rule = config->congestion;
    engine->random = (uint64_t)config->epoch << 8 | config->rank;
    engine->payload_bytes = config->blocks * WS_BLOCK_BYTES;
    for (unsigned rank = 0; rank < config->size; rank++) ws_ranks_add(&engine->everyone, rank);
    engine->others = engine->everyone;
    ws_ranks_remove(&engine->others, config->rank);
    if (ws_stream_init(engine) && ws_gather_init(engine) && ws_liveness_init(engine)) return engine;
    ws_engine_free(engine);
    return NULL;
}

static void fail_pending_work(ws_engine *engine) {
    ws_stream_fail(engine);
    ws_deferred_clear(engine);
    ws_outflow_clear(engine);
    ws_inflow_clear(engine);
    ws_plans_clear(engine);
}

void ws_engine_free(ws_engine *engine) {
    fail_pending_work(engine);
    ws_gather_free(engine);
    ws_stream_free(engine);
    free(engine->liveness.peers);
    free(engine);
}

void *ws_allocate(ws_engine *engine, size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory) engine->out_of_memory = true;
    return memory;
}

ws_time ws_staggered(ws_engine *engine, ws_time wait) {
    engine->random = engine->random * UINT64_C(0xd1342543de82ef95) + 1;
    return wait + wait / 1024 * (ws_time)(engine->random >> 56);
}

void ws_seal(const ws_engine *engine, ws_packet *packet) {
    packet->header.job = engine->config.job;
    packet->header.epoch = engine->config.epoch;
    packet->header.check = ws_payload_check(packet);
}

static void address(ws_engine *engine, uint8_t *bytes, const ws_packet *sealed, unsigned target,
                    uint8_t flags) {
    ws_header header = sealed->header;
    header.source = engine->config.rank;
    header.target = target == WS_ALL_PEERS ? engine->config.rank : target;
    header.flags |= flags | (target == WS_ALL_PEERS ? WS_TO_ALL : 0);
    ws_write_header(bytes, &header);
    if (header.kind == WS_ECHO) return;
    engine->statistics.packets_sent++;
    engine->statistics.bytes_sent += WS_HEADER_BYTES + sealed->length;
}

void ws_transmit(ws_engine *engine, const ws_packet *sealed, unsigned target, uint8_t flags) {
    uint8_t header[WS_HEADER_BYTES];
    if (engine->config.size == 1) return;
    address(engine, header, sealed, target, flags);
    engine->config.send(engine->config.context, header, sealed->payload, sealed->length);
}

void ws_transmit_kept(ws_engine *engine, const ws_packet *sealed, unsigned target) {
    if (!engine->config.lend) {
        ws_transmit(engine, sealed, target, 0);
        return;
    }
    uint8_t *datagram = (uint8_t *)sealed->payload - WS_HEADER_BYTES;
    address(engine, datagram, sealed, target, 0);
    engine->config.lend(engine->config.context, datagram, WS_HEADER_BYTES + sealed->length);
}

void ws_signal(ws_engine *engine, ws_kind kind, uint64_t sequence, unsigned target) {
    ws_packet packet = {.header = {.kind = kind, .sequence = sequence}};
    ws_seal(engine, &packet);
    ws_transmit(engine, &packet, target, 0);
}

void ws_settle(ws_engine *engine, ws_outcome *outcome, ws_outcome value) {
    *outcome = value;
    engine->completions++;
}

void ws_fail(ws_engine *engine, const ws_failure *failure) {
    if (engine->failure.cause) return;
    engine->failure = *failure;
    fail_pending_work(engine);
}

ws_ranks ws_awaited(const ws_engine *engine) {
    if (engine->stream.first) return engine->others;
    ws_ranks awaited = ws_inflow_awaited(engine);
    ws_outflow_awaited(engine, &awaited, &awaited);
    return awaited;
}

static bool accept_work(ws_engine *engine, ws_outcome *outcome, ws_time now) {
    engine->now = now;
    if (engine->failure.cause || engine->liveness.closing.at != WS_NEVER) {
        ws_settle(engine, outcome, WS_FAILED);
        return false;
    }
    if (!ws_is_waiting(engine)) engine->liveness.progress_at = now;
    return true;
}

void ws_engine_reduce(ws_engine *engine, ws_collective *collective, ws_time now) {
    collective->deadline.since = now;
    if (!collective->deadline.timeout) collective->deadline.timeout = engine->config.timeout;
    if (accept_work(engine, &collective->outcome, now)) ws_stream_post(engine, collective);
}

void ws_engine_send(ws_engine *engine, ws_message *message, ws_time now) {
    if (accept_work(engine, &message->outcome, now)) ws_deferred_post(engine, message);
}

void ws_engine_expect(ws_engine *engine, ws_message *message, ws_time now) {
    message->is_receive = true;
    if (accept_work(engine, &message->outcome, now)) ws_deferred_post(engine, message);
}

void ws_engine_follow(ws_engine *engine, ws_plan *plan, ws_time now) {
    if (accept_work(engine, &plan->outcome, now)) ws_plans_post(engine, plan);
}

static bool is_ours(const ws_engine *engine, const ws_packet *packet) {
    const ws_header *header = &packet->header;
    const ws_config *config = &engine->config;
    bool may_be_own =
        header->kind == WS_CONTRIBUTION || header->kind == WS_RESULT || header->kind == WS_ECHO;
    return header->job == config->job && header->epoch == config->epoch &&
           header->source < config->size && (may_be_own || header->source != config->rank) &&
           (header->flags & WS_TO_ALL || header->target == config->rank) &&
           packet->length <= engine->payload_bytes;
}

static void dispatch(ws_engine *engine, const ws_packet *packet) {
    const ws_header *header = &packet->header;
    if (header->kind == WS_PROBE || header->kind == WS_STATUS) ws_liveness_status(engine, packet);
    if (engine->failure.cause) {
        ws_liveness_remind(engine, header);
        return;
    }
    switch (header->kind) {
    case WS_RESULT: ws_stream_result(engine, packet); break;
    case WS_CONTRIBUTION:
    case WS_PIECE:
    case WS_VALUES: ws_gather_add(engine, packet); break;
    case WS_ASK: ws_gather_answer(engine, header->sequence, header->source); break;
    case WS_COLLECT: ws_repair_collect(engine, header->sequence); break;
    case WS_SEGMENT: ws_inflow_segment(engine, packet); break;
    case WS_ACK: ws_outflow_acknowledged(engine, header); break;
    }
}

void ws_engine_receive(ws_engine *engine, const uint8_t *datagram, size_t length, ws_time now) {
    ws_packet packet;
    engine->now = now;
    bool is_intact = ws_parse(&packet, datagram, length);
    if (is_intact && packet.header.kind == WS_ECHO && is_ours(engine, &packet)) {
        ws_echo_receive(engine, &packet);
        return;
    }
    engine->statistics.packets_received++;
    engine->statistics.bytes_received += length;
    if (!is_intact)
        engine->statistics.packets_damaged++;
    else if (!is_ours(engine, &packet))
        engine->statistics.packets_foreign++;
    else
        dispatch(engine, &packet);
}

ws_time ws_engine_advance(ws_engine *engine, ws_time now) {
    ws_time next = WS_NEVER;
    engine->now = now;
    if (!engine->failure.cause) {
        if (ws_stream_send(engine)) next = now;
        next = ws_earlier(next, ws_repair_advance(engine));
        ws_deferred_advance(engine);
        next = ws_earlier(next, ws_plans_advance(engine));
        next = ws_earlier(next, ws_inflow_advance(engine));
        next = ws_earlier(next, ws_outflow_advance(engine));
    }
    engine->statistics.step_bytes = engine->governor.rhythm.step_packets * engine->payload_bytes;
    if (engine->out_of_memory)
        ws_fail(engine, &(ws_failure){.cause = WS_OUT_OF_MEMORY, .witness = engine->config.rank});
    return engine->liveness.due_at = ws_earlier(next, ws_liveness_advance(engine));
}

void ws_engine_mark_step(ws_engine *engine) { ws_rhythm_mark(&engine->governor.rhythm); }

void ws_engine_abort(ws_engine *engine, ws_time now) {
    engine->now = now;
    ws_fail(engine, &(ws_failure){.cause = WS_ABORTED, .witness = engine->config.rank});
}

uint64_t ws_engine_completions(const ws_engine *engine) { return engine->completions; }

const ws_failure *ws_engine_failure(const ws_engine *engine) { return &engine->failure; }

const ws_statistics *ws_engine_statistics(const ws_engine *engine) { return &engine->statistics; }
