/* Numbers a sender's packets, and says when one is lost. Chunks and segments both use it.
 *
 * As in RFC 9002, there are two signs of loss. A packet is overdue some time after a later one was
 * answered. And when nothing is answered for a retransmission timeout, the sender probes with its
 * oldest and newest packets, whose answers expose any others that are lost. */
#pragma once

#include "congestion/rtt.h"
#include "wire/endpoint.h"

typedef struct {
    ws_time sent_at, overdue_at;
    unsigned retries; /* The sender counts them. */
    bool is_in_flight;
} ws_sent;

typedef struct {
    ws_endpoint *endpoint;
    ws_sent *sent; /* A ring, whose length is `span`. */
    unsigned span, in_flight;
    uint64_t base, next; /* The first packet in flight, and the first not yet sent. */
    ws_rtt rtt;
    ws_time overdue_at, timeout_at;
    unsigned timeouts; /* Since the last answer. */
} ws_loss_timer;

/* The sender's answers to loss. `overdue` returns when the packet will be overdue again. */
typedef struct {
    ws_time (*overdue)(void *sender, uint64_t sequence);
    void (*probe)(void *sender, uint64_t sequence);
    void *sender;
    uint64_t *timeouts; /* The statistic that counts them. */
} ws_loss_handler;

static inline ws_sent *ws_sent_at(const ws_loss_timer *timer, uint64_t sequence) {
    return &timer->sent[sequence & (timer->span - 1)];
}

static inline bool ws_is_answered(const ws_loss_timer *timer, uint64_t sequence) {
    return sequence < timer->base ||
           (sequence < timer->next && !ws_sent_at(timer, sequence)->is_in_flight);
}

/* `span` is a power of two, and `next` must never be further than that from `base`. */
ws_loss_timer ws_loss_timer_new(ws_endpoint *endpoint, ws_sent *sent, unsigned span);
/* Returns the new packet's sequence number. */
uint64_t ws_loss_sent(ws_loss_timer *timer);
/* Takes the round-trip time of a packet whose answer has just come, and returns it. */
ws_time ws_loss_sample(ws_loss_timer *timer, uint64_t sequence);
void ws_loss_answered(ws_loss_timer *timer, uint64_t sequence);
/* Makes a packet overdue at `time`, unless it is so sooner. */
void ws_loss_suspect(ws_loss_timer *timer, uint64_t sequence, ws_time time);
/* Returns when to call again. */
ws_time ws_loss_advance(ws_loss_timer *timer, const ws_loss_handler *handler);
