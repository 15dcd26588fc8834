/* Holds the engine's parts, and passes each call to the part whose job it is. */
#include "engine/engine.h"

#include "engine/closing.h"
#include "engine/watchdog.h"

struct ws_engine {
    ws_endpoint endpoint;
    ws_time due_at; /* When it asked to be advanced. */
    ws_peers peers;
    ws_closing closing;
    ws_echoes echoes;
    ws_work work;
    ws_congestion_manager congestion;
    ws_journal journal;
};

ws_engine *ws_engine_new(const ws_config *config, ws_congestion_rule rule,
                         const ws_transport *transport) {
    ws_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return NULL;
    if (!ws_congestion_manager_init(&engine->congestion, rule) ||
        !ws_endpoint_init(&engine->endpoint, config, transport)) {
        ws_endpoint_free(&engine->endpoint);
        free(engine);
        return NULL;
    }
    engine->due_at = WS_NEVER;
    engine->echoes.peers = engine->closing.peers = &engine->peers;
    if (ws_work_init(&engine->work, &engine->endpoint, &engine->congestion) &&
        ws_peers_init(&engine->peers, &engine->work))
        return engine;
    ws_engine_free(engine);
    return NULL;
}

void ws_engine_free(ws_engine *engine) {
    ws_work_free(&engine->work);
    ws_peers_free(&engine->peers);
    ws_endpoint_free(&engine->endpoint);
    free(engine);
}

static bool accept_work(ws_engine *engine, ws_outcome *outcome, ws_time now) {
    engine->endpoint.now = now;
    if (engine->work.failure.cause || engine->work.is_closing) {
        ws_complete(&engine->endpoint, outcome, WS_FAILED);
        return false;
    }
    if (!ws_is_waiting(&engine->work)) engine->endpoint.progress_at = now;
    return true;
}

void ws_engine_reduce(ws_engine *engine, ws_collective *collective, ws_time now) {
    collective->deadline.since = now;
    if (!collective->deadline.timeout)
        collective->deadline.timeout = engine->endpoint.config.timeout;
    if (accept_work(engine, &collective->outcome, now))
        ws_stream_post(&engine->work.stream, collective);
    ws_journal_note(&engine->journal, &engine->work);
    /* The handshakes of peers that have since given up may be here, and must not complete it. */
    if (engine->peers.any_has_left && collective->outcome == WS_PENDING)
        ws_watchdog_advance(&engine->peers);
}

void ws_engine_transfer(ws_engine *engine, ws_message *message, ws_time now) {
    if (accept_work(engine, &message->outcome, now))
        ws_messages_post(&engine->work.messages, message);
}

void ws_engine_follow(ws_engine *engine, ws_plan *plan, ws_time now) {
    if (accept_work(engine, &plan->outcome, now)) ws_plans_post(&engine->work.plans, plan);
}

void ws_engine_await(ws_engine *engine, ws_message *message, bool begins, ws_time now) {
    ws_pending_await(&engine->work.messages.pending, message, begins, now);
}

void ws_engine_set_timeout(ws_engine *engine, ws_time timeout) {
    engine->endpoint.config.timeout = timeout;
}

static void dispatch(ws_engine *engine, ws_packet *packet) {
    _Alignas(64) uint8_t room[WS_MAX_PAYLOAD];
    ws_restore_zeros(&engine->endpoint, packet, room);
    if (packet->header.kind == WS_ECHO)
        ws_echo_receive(&engine->echoes, packet);
    else if (packet->header.kind == WS_PROBE || packet->header.kind == WS_STATUS)
        ws_peers_take_status(&engine->peers, packet);
    else if (engine->work.failure.cause)
        ws_peers_remind(&engine->peers, &packet->header);
    else
        ws_work_receive(&engine->work, packet);
}

static void take_packet(ws_engine *engine, const uint8_t *datagram, size_t length) {
    ws_statistics *statistics = &engine->endpoint.statistics;
    ws_packet packet;
    bool is_intact = ws_parse(&packet, datagram, length);
    bool is_ours = is_intact && ws_accept(&engine->endpoint, &packet);
    if (!is_ours || packet.header.kind != WS_ECHO) {
        statistics->packets_received++;
        statistics->bytes_received += length;
    }
    if (!is_ours) {
        ++*(is_intact ? &statistics->packets_foreign : &statistics->packets_damaged);
        return;
    }
    if (packet.header.flags & WS_TO_ALL) {
        ws_share_with_domain(&engine->endpoint, datagram, packet.payload, packet.length);
        ws_relay(&engine->endpoint, &packet);
    }
    dispatch(engine, &packet);
}

static void take_from_tunnel(void *engine, uint8_t *packet, size_t length) {
    take_packet(engine, packet, length);
}

void ws_engine_receive(ws_engine *engine, const uint8_t *datagram, size_t length, ws_time now) {
    ws_tunnels *tunnels = engine->endpoint.routes.tunnels;
    engine->endpoint.now = now;
    if (!tunnels && !engine->endpoint.config.is_offline)
        take_packet(engine, datagram, length);
    else if (!tunnels ||
             !ws_tunnels_receive(tunnels, datagram, length, now, take_from_tunnel, engine))
        engine->endpoint.statistics.packets_foreign++;
}

void ws_engine_receive_shared(ws_engine *engine, const uint8_t *datagram, size_t length,
                              ws_time now) {
    ws_packet packet;
    engine->endpoint.now = now;
    if (ws_parse_unchecked(&packet, datagram, length) && ws_accept(&engine->endpoint, &packet))
        dispatch(engine, &packet);
    else
        engine->endpoint.statistics.packets_foreign++;
}

static ws_time advance_parts(ws_engine *engine, ws_time now) {
    engine->congestion.capacity = engine->endpoint.transport->capacity;
    ws_echo_watch_mtu(&engine->echoes);
    ws_time next = ws_work_advance(&engine->work);
    if (engine->closing.is_closed) return next;
    /* While this process was stopped it heard nobody, which says nothing of the others. */
    if (now - WS_SUSPECT_TIMEOUT > engine->due_at) engine->endpoint.progress_at = now;
    if (ws_has_pending(&engine->work)) next = ws_earlier(next, ws_watchdog_advance(&engine->peers));
    return engine->due_at = ws_earlier(next, ws_closing_advance(&engine->closing));
}

/* With so much in flight, and more to come, the next packet for each peer is on its way. */
static bool is_streaming(const ws_engine *engine) {
    return engine->congestion.in_flight >= 4 * engine->endpoint.domains.count &&
           (engine->work.stream.sending || ws_outflow_has_more(&engine->work.messages.out));
}

ws_time ws_engine_advance(ws_engine *engine, ws_time now) {
    ws_tunnels *tunnels = engine->endpoint.routes.tunnels;
    engine->endpoint.now = now;
    ws_time next = advance_parts(engine, now);
    ws_journal_note(&engine->journal, &engine->work);
    if (tunnels && is_streaming(engine))
        return ws_earlier(next, ws_tunnels_flush_whole(tunnels, now));
    if (tunnels) ws_tunnels_flush(tunnels);
    return next;
}

bool ws_engine_set_routes(ws_engine *engine, const uint8_t *sites, size_t site_count,
                          const ws_server *servers, size_t server_count) {
    ws_endpoint *endpoint = &engine->endpoint;
    return ws_is_routed(endpoint) && (!site_count || site_count == endpoint->domains.count) &&
           ws_routes_set(&endpoint->routes, site_count ? sites : NULL, servers, server_count);
}

void ws_engine_ping(ws_engine *engine, unsigned node, unsigned mtu, ws_time now) {
    if (ws_is_routed(&engine->endpoint))
        ws_tunnels_ping(engine->endpoint.routes.tunnels, node, mtu, now);
}

ws_path ws_engine_path(const ws_engine *engine, unsigned node) {
    const ws_tunnels *tunnels = engine->endpoint.routes.tunnels;
    return tunnels ? ws_tunnels_path(tunnels, node) : (ws_path){.shortest_rtt = WS_NEVER};
}

void ws_engine_mark_step(ws_engine *engine) { engine->congestion.mlcc.steps.is_marked = true; }

void ws_engine_suspect(ws_engine *engine, const ws_ranks *suspects, ws_time now) {
    engine->endpoint.now = now;
    ws_peers_suspect(&engine->peers, suspects);
}

void ws_engine_send_echoes(ws_engine *engine, unsigned path, ws_time now) {
    engine->endpoint.now = now;
    ws_echo_send(&engine->echoes, path);
}

void ws_engine_abort(ws_engine *engine, ws_cause cause, ws_time now) {
    engine->endpoint.now = now;
    ws_work_abort(&engine->work, cause);
}

void ws_engine_close(ws_engine *engine, bool after_receives, ws_time now) {
    engine->endpoint.now = now;
    ws_closing_begin(&engine->closing, after_receives);
}

bool ws_engine_is_closed(const ws_engine *engine) { return engine->closing.is_closed; }

bool ws_engine_is_sending(const ws_engine *engine) {
    return !engine->work.failure.cause && engine->congestion.in_flight;
}

uint64_t ws_engine_completions(const ws_engine *engine) { return engine->endpoint.completions; }

const ws_failure *ws_engine_failure(const ws_engine *engine) { return &engine->work.failure; }

int ws_engine_transport_error(const ws_engine *engine) {
    const ws_transport *transport = engine->endpoint.transport;
    bool is_held_up = engine->work.failure.cause || ws_is_waiting(&engine->work);
    return is_held_up && transport->error_at >= engine->endpoint.progress_at ? transport->error : 0;
}

ws_echo_report ws_engine_echoes(const ws_engine *engine, unsigned path) {
    return ws_echo_read(&engine->echoes, path);
}

ws_statistics ws_engine_statistics(const ws_engine *engine) {
    ws_statistics all = engine->endpoint.statistics;
    all.step_bytes = engine->congestion.mlcc.steps.step_packets * engine->endpoint.payload_bytes;
    return all;
}

void ws_engine_take_vitals(ws_engine *engine, ws_vitals *vitals, ws_time now) {
    const ws_stream *stream = &engine->work.stream;
    engine->endpoint.now = now;
    ws_journal_note(&engine->journal, &engine->work);
    *vitals = (ws_vitals){stream->posted, stream->window.loss.rtt.smoothed, engine->journal};
    engine->journal.count = 0;
}
