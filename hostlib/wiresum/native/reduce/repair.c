#include "reduce/repair.h"

#define ASKS_PER_BACKOFF 4

static void send_to_owner(ws_stream *stream, ws_packet packet) {
    unsigned owner = ws_owner(stream->endpoint, packet.header.sequence);
    if (packet.header.kind == WS_CONTRIBUTION) packet.header.kind = WS_PIECE;
    packet.header.flags = WS_REPAIR;
    if (owner == stream->endpoint->config.rank) {
        ws_stream_merge(stream, &packet);
    } else {
        ws_transmit(stream->endpoint, &packet, owner, 0);
        stream->endpoint->statistics.retransmits++;
    }
}

/* The owner collects from each domain's leader, and a leader from the ranks of its domain. */
static void contribute_again(ws_stream *stream, uint64_t sequence) {
    ws_endpoint *endpoint = stream->endpoint;
    const ws_chunk *chunk = ws_chunk_at(&stream->window, sequence);
    if (chunk->contribution.header.sequence != sequence) return;
    if (chunk->contribution.header.kind == WS_VALUES || endpoint->domains.own_size == 1) {
        send_to_owner(stream, chunk->contribution);
    } else if (ws_own_leader(endpoint, sequence) == endpoint->config.rank) {
        const ws_packet *sum = ws_local_sums_collect(&stream->local_sums, sequence);
        if (sum) send_to_owner(stream, *sum);
    } else {
        ws_stream_resend_part(stream, chunk);
    }
}

void ws_repair_take_ask(ws_stream *stream, uint64_t sequence, unsigned asker) {
    if (ws_merger_answer(&stream->merger, sequence, asker)) contribute_again(stream, sequence);
}

static void ask(void *sender, uint64_t sequence) {
    ws_stream *stream = sender;
    unsigned owner = ws_owner(stream->endpoint, sequence);
    stream->window.in_repair += ws_sent_at(&stream->window.loss, sequence)->retries++ == 0;
    stream->endpoint->statistics.repair_requests++;
    if (owner == stream->endpoint->config.rank)
        ws_repair_take_ask(stream, sequence, owner);
    else
        ws_request(stream->endpoint, WS_ASK, sequence, owner);
}

/* An owner that wants a chunk which this rank has not reached is ahead of it. The result that holds
 * this rank up then probably exists, so it asks for that. */
void ws_repair_take_collect(ws_stream *stream, uint64_t sequence) {
    if (sequence < stream->window.loss.next)
        contribute_again(stream, sequence);
    else if (stream->window.loss.in_flight)
        ask(stream, stream->window.loss.base);
}

static ws_time ask_for_overdue(void *sender, uint64_t sequence) {
    ws_loss_timer *loss = &((ws_stream *)sender)->window.loss;
    unsigned backoffs = ws_sent_at(loss, sequence)->retries / ASKS_PER_BACKOFF;
    ws_time wait = ws_jittered(loss->endpoint, ws_backed_off(ws_loss_delay(&loss->rtt), backoffs));
    ask(sender, sequence);
    return loss->endpoint->now + wait;
}

ws_time ws_repair_advance(ws_stream *stream) {
    uint64_t *timeouts = &stream->endpoint->statistics.repair_timeouts;
    return ws_loss_advance(&stream->window.loss,
                           &(ws_loss_handler){ask_for_overdue, ask, stream, timeouts});
}
