#include "reduce/directions.h"

#include "congestion/delay_bound.h"

/* In one site, so many chunks measure the ambient round-trip time. */
#define CHUNKS_ALONE 4
/* Every rank gives its lateness in this exponent, so a result has the largest. */
#define LATENESS 3
#define LATENESS_UNIT (WS_MILLISECOND / 2)
/* The most of a usual round trip that is put down to other flows' queues. */
#define DEEPEST_QUEUE (100 * WS_MILLISECOND)

void ws_directions_init(ws_directions *directions, ws_window *window, ws_cwnd *cwnd) {
    *directions = (ws_directions){window, cwnd, .balancer.endpoint = window->endpoint};
}

/* How many of its collective's chunks there are from `lead` after this one. */
static uint64_t chunks_from(const ws_chunk *chunk, unsigned lead) {
    uint64_t first = chunk->is_handshake ? 0 : chunk->ordinal + lead;
    return chunk->collective->chunks - ws_smaller(first, chunk->collective->chunks);
}

/* The chunks that go alone if this one is marked with `notice`. */
static ws_chunk_range alone_after(const ws_endpoint *endpoint, const ws_chunk *chunk,
                                  unsigned notice) {
    unsigned lead = chunk->is_handshake ? 1 : notice * WS_NOTICE_UNIT;
    /* Between sites, a chunk's round trip depends on where its owner is. */
    unsigned chunks = endpoint->routes.site_count > 1 ? endpoint->domains.count : CHUNKS_ALONE;
    uint64_t from = chunk->contribution.header.sequence + lead;
    return (ws_chunk_range){from, from + ws_smaller(chunks, chunks_from(chunk, lead))};
}

void ws_directions_add(ws_directions *directions, ws_chunk *chunk) {
    const ws_endpoint *endpoint = directions->window->endpoint;
    if (!ws_is_routed(endpoint)) return;
    ws_header *header = &chunk->contribution.header;
    header->exponents[LATENESS] =
        ws_smaller(endpoint->transport->lateness / LATENESS_UNIT, UINT8_MAX);
    if (endpoint->config.rank) return;
    unsigned span = endpoint->config.window, notice = ws_ambient_notice(directions->cwnd);
    if (ws_ambient_is_due(&directions->ambient, directions->cwnd, endpoint->now, header->sequence,
                          alone_after(endpoint, chunk, notice)))
        header->exponents[WS_QUIET] = notice;
    if (!chunk->is_handshake && chunks_from(chunk, span))
        header->exponents[WS_CHOICE] =
            ws_balancer_choose(&directions->balancer, header->sequence + span);
}

void ws_directions_follow(ws_directions *directions, const ws_chunk *chunk,
                          const ws_header *result) {
    const ws_endpoint *endpoint = directions->window->endpoint;
    if (!ws_is_routed(endpoint)) return;
    directions->cwnd->lateness = result->exponents[LATENESS] * LATENESS_UNIT;
    if (!result->exponents[WS_QUIET]) return;
    ws_chunk_range alone = alone_after(endpoint, chunk, result->exponents[WS_QUIET]);
    if (alone.from >= directions->window->loss.next) ws_ambient_begin(&directions->ambient, alone);
}

void ws_directions_learn(ws_directions *directions, const ws_chunk *chunk, ws_time rtt,
                         bool is_repair) {
    const ws_endpoint *endpoint = directions->window->endpoint;
    if (!ws_is_routed(endpoint)) return;
    const ws_header *header = &chunk->contribution.header;
    ws_loss_timer *loss = &directions->window->loss;
    if (ws_ambient_is_alone(&directions->ambient, header->sequence)) {
        ws_ambient_sample(&directions->ambient, directions->cwnd, rtt);
        /* A chunk that goes alone may also wait for another rank's repair, and no ping does.
         * Without this bound, each repair would lengthen the wait for the next. */
        ws_time most = 2 * ws_farthest_rtt(endpoint) + DEEPEST_QUEUE;
        loss->rtt.usual = ws_earlier(directions->cwnd->ambient_rtt, most) +
                          directions->cwnd->lateness + WS_QUEUE_TARGET;
    }
    ws_time delay = endpoint->now - ws_sent_at(loss, header->sequence)->sent_at;
    if (header->kind == WS_CONTRIBUTION && chunk->role == WS_OWNER_BY_TURN)
        ws_balancer_take_result(&directions->balancer, header->sequence,
                                chunk->exponents[WS_CHOICE], delay, is_repair);
}

bool ws_directions_allow(ws_directions *directions) {
    const ws_loss_timer *loss = &directions->window->loss;
    return !ws_is_routed(directions->window->endpoint) ||
           ws_ambient_allows(&directions->ambient, directions->cwnd, loss->next, loss->in_flight);
}

int ws_directed_server(const ws_endpoint *endpoint, const ws_chunk *chunk) {
    if (chunk->role != WS_OWNER_BY_TURN) return -1;
    unsigned server = chunk->exponents[WS_CHOICE] - 1;
    return server < WS_MAX_SERVERS && endpoint->routes.own_servers >> server & 1 ? (int)server : -1;
}
