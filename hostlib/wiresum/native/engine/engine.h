/* One rank's side of the protocol. It takes packets and the time and gives packets, and has no
 * socket, clock or thread. After any call that changes it, call ws_engine_advance, and call that
 * again at the time that it returns.
 *
 * The engine's source is in layers. Each folder uses only those above it in this list:
 *
 *   base/        time, sets of ranks and outcomes
 *   wire/        packets, domains, tunnels, routes, the transport interface and the endpoint
 *   codec/       turns values into the integers that switches add, and reduces all other types
 *   congestion/  how much may be in flight, and when a packet counts as lost
 *   reduce/      reductions: the handshake, the window, leading, merging, repair and balancing
 *   message/     reliable messages between ranks
 *   plan/        runs a plan's steps, which are messages and arithmetic
 *   engine/      joins those three, and adds deadlines, failure and closing
 *   io/          the UDP transport, and the thread that drives engines on it
 *   python/      the module wiresum._engine
 */
#pragma once

#include "engine/echo.h"
#include "engine/journal.h"

typedef struct ws_engine ws_engine;

typedef struct {
    uint64_t calls;
    ws_time round_trip; /* Of a chunk, lately. */
    ws_journal journal;
} ws_vitals;

/* NULL if an argument is out of range or memory is short. The transport must outlive it. */
ws_engine *ws_engine_new(const ws_config *config, ws_congestion_rule rule,
                         const ws_transport *transport);
void ws_engine_free(ws_engine *engine);

void ws_engine_reduce(ws_engine *engine, ws_collective *collective, ws_time now);
void ws_engine_transfer(ws_engine *engine, ws_message *message, ws_time now);
void ws_engine_follow(ws_engine *engine, ws_plan *plan, ws_time now);
/* Says that somebody begins to wait for a message, or has stopped. Several may wait at once. */
void ws_engine_await(ws_engine *engine, ws_message *message, bool begins, ws_time now);
/* For collectives that are posted from now on, and for messages. */
void ws_engine_set_timeout(ws_engine *engine, ws_time timeout);

void ws_engine_receive(ws_engine *engine, const uint8_t *datagram, size_t length, ws_time now);
/* For a datagram that a rank of this domain gave to its transport's `share`. */
void ws_engine_receive_shared(ws_engine *engine, const uint8_t *datagram, size_t length,
                              ws_time now);
ws_time ws_engine_advance(ws_engine *engine, ws_time now);

/* These three are for a routed network, and do as in routes.h and tunnels.h. `sites` is empty, or
 * has a number for each domain. */
bool ws_engine_set_routes(ws_engine *engine, const uint8_t *sites, size_t site_count,
                          const ws_server *servers, size_t server_count);
void ws_engine_ping(ws_engine *engine, unsigned node, unsigned mtu, ws_time now);
ws_path ws_engine_path(const ws_engine *engine, unsigned node);

/* Says that the next data to be sent begins a training step. */
void ws_engine_mark_step(ws_engine *engine);
/* Says which ranks have probably died, so that their silence is believed before the timeout. A
 * rank is cleared when it is no longer named, or has answered since. */
void ws_engine_suspect(ws_engine *engine, const ws_ranks *suspects, ws_time now);
void ws_engine_send_echoes(ws_engine *engine, unsigned path, ws_time now);
/* Fails all pending work, and tells the peers why. */
void ws_engine_abort(ws_engine *engine, ws_cause cause, ws_time now);
/* Withdraws tagged receives that have not begun, and aborts if other work is pending. With
 * `after_receives`, those receives go on until their senders close too, or the timeout passes.
 * The engine then serves repair until ws_engine_is_closed. */
void ws_engine_close(ws_engine *engine, bool after_receives, ws_time now);

bool ws_engine_is_closed(const ws_engine *engine);
/* Whether any of its data is in flight, and so may fill a buffer. */
bool ws_engine_is_sending(const ws_engine *engine);
/* Changes whenever an outcome is set or the engine has closed. */
uint64_t ws_engine_completions(const ws_engine *engine);
const ws_failure *ws_engine_failure(const ws_engine *engine);
/* The transport's errno since work last made progress, or 0. */
int ws_engine_transport_error(const ws_engine *engine);
ws_echo_report ws_engine_echoes(const ws_engine *engine, unsigned path);
ws_statistics ws_engine_statistics(const ws_engine *engine);
/* Leaves the engine's journal without spans. */
void ws_engine_take_vitals(ws_engine *engine, ws_vitals *vitals, ws_time now);
