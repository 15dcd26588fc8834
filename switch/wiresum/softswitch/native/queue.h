/* The frames that wait for one link, in order of arrival unless a program has ranked them.
 *
 * A ranked frame gives its turn to the oldest frame of the highest rank. A frame with no flow keeps
 * its own turn, so ranks neither hasten nor starve other traffic. A flow has the rank of its newest
 * frame, so that a change of rank does not reorder it. */
#pragma once

#include <stdbool.h>

#include "replica.h"

/* The oldest frame goes once so many times its length have overtaken it. */
#define QUEUE_MOST_OVERTAKING 63

/* The limit is for each rank, and there is room for so many full ones. */
#define QUEUE_FULL_RANKS 8

/* A copy of a frame on the heap. Release it with free(). */
typedef struct {
    uint32_t length;
    uint8_t bytes[];
} Frame;

/* A place in the queue, which reads `length` and `ranking`, and sets the depths. Those leave out
 * the frames of other ranks. */
typedef struct {
    union {
        Frame *frame;
        Replica replica;
    };
    uint32_t length;
    Ranking ranking;
    uint32_t enqueue_depth, dequeue_depth;
    uint64_t enqueued_ns;
} Waiting;

static inline Waiting waiting_replica(const Replica *replica, uint64_t now_ns) {
    return (Waiting){.replica = *replica,
                     .length = replica->length,
                     .ranking = replica->ranking,
                     .enqueued_ns = now_ns};
}

typedef struct Place Place;
typedef struct Flow Flow;

typedef struct {
    uint32_t depth, limit;
    Place *places, *free_places;
    uint32_t places_used; /* The rest have never been touched. */
    Flow *flows;          /* Those that have a frame waiting. */
    uint32_t flow_count;
    Flow *due;                            /* Its first frame leaves next. */
    Flow *highest, *oldest;               /* among the ranked ones */
    uint64_t ranked_arrived, ranked_left; /* in frames */
    uint64_t overtaking_bytes;
} Queue;

/* False if memory is short. */
bool queue_init(Queue *queue, uint32_t limit);
void queue_destroy(Queue *queue);

/* False if there is no room for the frame. */
bool queue_push(Queue *queue, Waiting waiting);

/* For a queue that is not empty. */
const Waiting *queue_peek(const Queue *queue);
Waiting queue_pop(Queue *queue);
