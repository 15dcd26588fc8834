#include "congestion/loss_timer.h"

ws_loss_timer ws_loss_timer_new(ws_endpoint *endpoint, ws_sent *sent, unsigned span) {
    return (ws_loss_timer){endpoint, sent, span, .overdue_at = WS_NEVER, .timeout_at = WS_NEVER};
}

static void restart(ws_loss_timer *timer) {
    ws_time wait = ws_backed_off(ws_retransmission_timeout(&timer->rtt), timer->timeouts);
    timer->timeout_at =
        timer->in_flight ? timer->endpoint->now + ws_jittered(timer->endpoint, wait) : WS_NEVER;
}

uint64_t ws_loss_sent(ws_loss_timer *timer) {
    *ws_sent_at(timer, timer->next) =
        (ws_sent){.sent_at = timer->endpoint->now, .overdue_at = WS_NEVER, .is_in_flight = true};
    if (!timer->in_flight++) restart(timer);
    return timer->next++;
}

ws_time ws_loss_sample(ws_loss_timer *timer, uint64_t sequence) {
    ws_time rtt = ws_later(timer->endpoint->now - ws_sent_at(timer, sequence)->sent_at, 1);
    ws_rtt_sample(&timer->rtt, rtt);
    return rtt;
}

void ws_loss_answered(ws_loss_timer *timer, uint64_t sequence) {
    ws_sent_at(timer, sequence)->is_in_flight = false;
    while (ws_is_answered(timer, timer->base)) timer->base++;
    timer->in_flight--;
    timer->timeouts = 0;
    restart(timer);
}

void ws_loss_suspect(ws_loss_timer *timer, uint64_t sequence, ws_time time) {
    ws_sent *sent = ws_sent_at(timer, sequence);
    sent->overdue_at = ws_earlier(sent->overdue_at, time);
    timer->overdue_at = ws_earlier(timer->overdue_at, time);
}

static void retry_overdue(ws_loss_timer *timer, const ws_loss_handler *handler) {
    timer->overdue_at = WS_NEVER;
    for (uint64_t sequence = timer->base; sequence < timer->next; sequence++) {
        ws_sent *sent = ws_sent_at(timer, sequence);
        if (!sent->is_in_flight) continue;
        if (sent->overdue_at <= timer->endpoint->now)
            sent->overdue_at = handler->overdue(handler->sender, sequence);
        timer->overdue_at = ws_earlier(timer->overdue_at, sent->overdue_at);
    }
}

/* A timeout may only mean that a peer is still computing, so it costs two packets at most. */
static void time_out(ws_loss_timer *timer, const ws_loss_handler *handler) {
    uint64_t oldest = timer->base, newest = timer->next - 1;
    ++*handler->timeouts;
    timer->timeouts++;
    restart(timer);
    handler->probe(handler->sender, oldest);
    if (newest != oldest && !ws_is_answered(timer, newest)) handler->probe(handler->sender, newest);
}

ws_time ws_loss_advance(ws_loss_timer *timer, const ws_loss_handler *handler) {
    if (timer->overdue_at <= timer->endpoint->now) retry_overdue(timer, handler);
    if (timer->timeout_at <= timer->endpoint->now) time_out(timer, handler);
    return ws_earlier(timer->overdue_at, timer->timeout_at);
}
