/* The event loop. Events that are due together run in the order in which they were set. */
#include <stdlib.h>

#include "network.h"

void *network_grow(Network *network, void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity) return items;
    void *grown = realloc(items, (2 * count + 64) * size);
    if (grown) *capacity = 2 * count + 64;
    network->out_of_memory |= !grown;
    return grown;
}

static bool precedes(const Event *a, const Event *b) {
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

/* A timer that moves forward leaves its old event in the heap, to be skipped. */
void timer_fire_by(Network *network, Timer *timer, ws_time at) {
    at = ws_later(at, network->now);
    if (at >= timer->at) return;
    Event *heap = network_grow(network, network->events, network->event_count,
                               &network->event_capacity, sizeof *heap);
    if (!heap) return;
    network->events = heap;
    Event added = {timer->at = at, network->next_order++, timer};
    size_t place = network->event_count++;
    for (; place && precedes(&added, &heap[(place - 1) / 2]); place = (place - 1) / 2)
        heap[place] = heap[(place - 1) / 2];
    heap[place] = added;
}

static Event take_first(Network *network) {
    Event *heap = network->events, first = heap[0], last = heap[--network->event_count];
    size_t place = 0, count = network->event_count;
    for (size_t child = 1; child < count; place = child, child = 2 * place + 1) {
        child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &last)) break;
        heap[place] = heap[child];
    }
    heap[place] = last;
    return first;
}

void network_run(Network *network, ws_time until, bool for_news) {
    while (!(for_news && network->drivers_with_news)) {
        if (!network->event_count || network->events[0].at > until) {
            network->now = ws_later(network->now, until);
            return;
        }
        Event event = take_first(network);
        if (event.at != event.timer->at) continue;
        network->now = event.at;
        event.timer->at = WS_NEVER;
        event.timer->fire(network, event.timer);
    }
}
