#include "queue.h"

#include <stdlib.h>

struct Place {
    Waiting waiting;
    uint64_t turn; /* how many ranked frames arrived before it */
    Place *next;
};

struct Flow {
    Ranking ranking;
    uint32_t depth;
    Place *first, *last;
};

#define EACH_FLOW(flow, queue)                                                                     \
    for (Flow *flow = (queue)->flows; flow < (queue)->flows + (queue)->flow_count; flow++)

static size_t capacity(const Queue *queue) { return (size_t)queue->limit * QUEUE_FULL_RANKS; }

bool queue_init(Queue *queue, uint32_t limit) {
    *queue = (Queue){.limit = limit};
    queue->places = malloc(capacity(queue) * sizeof *queue->places);
    queue->flows = malloc(capacity(queue) * sizeof *queue->flows);
    return queue->places && queue->flows;
}

void queue_destroy(Queue *queue) {
    free(queue->places);
    free(queue->flows);
}

static bool is_older(const Flow *a, const Flow *b) { return a->first->turn < b->first->turn; }

static bool outranks(const Flow *a, const Flow *b) {
    return a->ranking.rank != b->ranking.rank ? a->ranking.rank > b->ranking.rank : is_older(a, b);
}

static void choose_due(Queue *queue) {
    Flow *unranked = NULL, *highest = NULL, *oldest = NULL;
    EACH_FLOW (flow, queue) {
        if (!flow->ranking.flow) {
            unranked = flow;
            continue;
        }
        if (!highest || outranks(flow, highest)) highest = flow;
        if (!oldest || is_older(flow, oldest)) oldest = flow;
    }
    queue->highest = highest;
    queue->oldest = oldest;
    if (!oldest || (unranked && unranked->first->turn <= queue->ranked_left))
        queue->due = unranked;
    else if (queue->overtaking_bytes / QUEUE_MOST_OVERTAKING >= oldest->first->waiting.length)
        queue->due = oldest;
    else
        queue->due = highest;
}

/* A frame with no flow counts as one of the highest rank that waits. */
static uint32_t depth_beside(const Queue *queue, Ranking ranking) {
    uint32_t rank = ranking.flow || !queue->highest ? ranking.rank : queue->highest->ranking.rank;
    uint32_t depth = 0;
    EACH_FLOW (flow, queue) {
        if (!flow->ranking.flow || flow->ranking.rank == rank) depth += flow->depth;
    }
    return depth;
}

static Flow *flow_for(Queue *queue, Ranking ranking) {
    EACH_FLOW (flow, queue) {
        if (flow->ranking.flow == ranking.flow) return flow;
    }
    queue->flows[queue->flow_count] = (Flow){0};
    return &queue->flows[queue->flow_count++];
}

/* The last places are kept for the highest rank, or many lower ones would crowd it out. */
static size_t places_for(const Queue *queue, Ranking ranking) {
    bool is_outranked =
        ranking.flow && queue->highest && ranking.rank < queue->highest->ranking.rank;
    return capacity(queue) - (is_outranked ? queue->limit : 0);
}

bool queue_push(Queue *queue, Waiting waiting) {
    waiting.enqueue_depth = depth_beside(queue, waiting.ranking);
    if (waiting.enqueue_depth >= queue->limit || queue->depth >= places_for(queue, waiting.ranking))
        return false;
    Place *place = queue->free_places;
    if (place)
        queue->free_places = place->next;
    else
        place = &queue->places[queue->places_used++];
    *place = (Place){waiting, queue->ranked_arrived, NULL};
    Flow *flow = flow_for(queue, waiting.ranking);
    flow->ranking = waiting.ranking;
    *(flow->depth++ ? &flow->last->next : &flow->first) = place;
    flow->last = place;
    queue->ranked_arrived += waiting.ranking.flow != 0;
    queue->depth++;
    choose_due(queue);
    return true;
}

const Waiting *queue_peek(const Queue *queue) { return &queue->due->first->waiting; }

Waiting queue_pop(Queue *queue) {
    Flow *flow = queue->due;
    Place *place = flow->first;
    Ranking ranking = flow->ranking;
    if (flow == queue->oldest)
        queue->overtaking_bytes = 0;
    else if (ranking.flow)
        queue->overtaking_bytes += place->waiting.length;
    queue->ranked_left += ranking.flow != 0;
    queue->depth--;
    flow->first = place->next;
    if (!--flow->depth) *flow = queue->flows[--queue->flow_count];
    place->next = queue->free_places;
    queue->free_places = place;
    choose_due(queue);
    place->waiting.dequeue_depth = depth_beside(queue, ranking);
    return place->waiting;
}
