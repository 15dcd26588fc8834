/* One direction of a link: a finite queue, a token bucket, then faults and delay.
 *
 * It has no clock and no socket, so real ports and virtual time drive it alike. A sender that
 * finds the link free transmits at once. Otherwise it enqueues, and later transmits what it can
 * dequeue. The receiver gets the copies that link_transmit returns, and later link_arrival's. */
#pragma once

#include "datapath.h"
#include "queue.h"

#define LINK_NEVER UINT64_MAX
#define LINK_MAX_COPIES 2

typedef struct {
    double rate; /* bits a second, or 0 for no limit */
    double loss, duplicate, reorder;
    uint64_t delay_ns;
    uint64_t reorder_ns; /* the longest extra delay of a reordered frame */
    uint64_t seed;
    uint32_t queue_limit;
    uint32_t max_frame;
} LinkConfig;

typedef struct {
    uint64_t frames, bytes; /* transmitted, before faults */
    uint64_t queue_full, lost, delay_full;
    uint64_t duplicated, reordered;
} LinkCounts;

typedef struct {
    uint64_t due_ns;
    uint64_t order; /* keeps frames that are due together in sequence */
    Frame *frame;
} Delayed;

typedef struct {
    LinkConfig config;
    LinkCounts counts;
    uint64_t random;

    Queue queue;

    double tokens, burst, bytes_per_ns;
    uint64_t refilled_ns;

    Delayed *delayed; /* a binary heap */
    size_t delayed_count, delayed_capacity;
    uint64_t next_order;
} Link;

/* NULL if memory is short. */
Frame *frame_copy(const uint8_t *bytes, size_t length);

/* False if memory is short. */
bool link_init(Link *link, const LinkConfig *config);

/* Frees delayed frames. The caller owns the queued ones, and must link_pop them first. */
void link_destroy(Link *link);

/* Whether a frame of this length may be transmitted now without passing any other. */
bool link_is_free(const Link *link, size_t length, uint64_t now_ns);

/* False, and counted, if the queue is full. */
bool link_enqueue(Link *link, Waiting waiting, uint64_t now_ns);

/* Takes the head of the queue if the rate lets it go now. */
bool link_dequeue(Link *link, uint64_t now_ns, Waiting *waiting);

/* Takes the head of the queue whatever the rate. */
bool link_pop(Link *link, Waiting *waiting);

/* Spends tokens and draws faults. Returns how many copies of the frame arrive at once.
 * `offered_ns` is when the frame was enqueued, or now if it never was. */
unsigned link_transmit(Link *link, const uint8_t *frame, size_t length, uint64_t offered_ns,
                       uint64_t now_ns);

/* A delayed frame that has arrived by now, which the caller frees, or NULL. */
Frame *link_arrival(Link *link, uint64_t now_ns);

/* When link_dequeue and link_arrival will next succeed, or LINK_NEVER. */
uint64_t link_next_dequeue(const Link *link);
uint64_t link_next_arrival(const Link *link);
