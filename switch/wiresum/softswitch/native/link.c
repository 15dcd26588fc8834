#include "link.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "chance.h"

/* An idle link saves up this much of its rate. */
#define BURST_NS 2e6
#define MIN_BURST_FRAMES 2
#define MAX_DELAYED_FRAMES (1u << 16)

Frame *frame_copy(const uint8_t *bytes, size_t length) {
    Frame *frame = malloc(sizeof *frame + length);
    if (frame) {
        frame->length = (uint32_t)length;
        memcpy(frame->bytes, bytes, length);
    }
    return frame;
}

bool link_init(Link *link, const LinkConfig *config) {
    *link = (Link){.config = *config, .random = config->seed, .bytes_per_ns = config->rate / 8e9};
    link->burst = fmax(link->bytes_per_ns * BURST_NS, MIN_BURST_FRAMES * config->max_frame);
    link->tokens = link->burst;
    return queue_init(&link->queue, config->queue_limit);
}

void link_destroy(Link *link) {
    for (size_t i = 0; i < link->delayed_count; i++) free(link->delayed[i].frame);
    free(link->delayed);
    queue_destroy(&link->queue);
}

/* A frame longer than the bucket goes when the bucket is full, and leaves it negative. */
static uint64_t affordable_at(const Link *link, size_t length) {
    double needed = (double)length < link->burst ? (double)length : link->burst;
    if (link->config.rate == 0 || needed <= link->tokens) return 0;
    return link->refilled_ns + (uint64_t)((needed - link->tokens) / link->bytes_per_ns) + 1;
}

/* Tokens are spent as of the time when the frame was offered, not when it is sent, so the bucket is
 * negative while there is a backlog. A thread that wakes late therefore loses none of the link's
 * rate, and no frame leaves sooner than it would have if the thread had woken on time. */
static void spend_tokens(Link *link, size_t length, uint64_t offered_ns) {
    if (offered_ns < link->refilled_ns) offered_ns = link->refilled_ns; /* It was overtaken. */
    double tokens = link->tokens + (double)(offered_ns - link->refilled_ns) * link->bytes_per_ns;
    link->tokens = (tokens < link->burst ? tokens : link->burst) - (double)length;
    link->refilled_ns = offered_ns;
}

bool link_is_free(const Link *link, size_t length, uint64_t now_ns) {
    return link->queue.depth == 0 && affordable_at(link, length) <= now_ns;
}

bool link_enqueue(Link *link, Waiting waiting, uint64_t now_ns) {
    waiting.enqueued_ns = now_ns;
    bool had_room = queue_push(&link->queue, waiting);
    link->counts.queue_full += !had_room;
    return had_room;
}

bool link_pop(Link *link, Waiting *waiting) {
    if (link->queue.depth == 0) return false;
    *waiting = queue_pop(&link->queue);
    return true;
}

uint64_t link_next_dequeue(const Link *link) {
    return link->queue.depth ? affordable_at(link, queue_peek(&link->queue)->length) : LINK_NEVER;
}

bool link_dequeue(Link *link, uint64_t now_ns, Waiting *waiting) {
    return link_next_dequeue(link) <= now_ns && link_pop(link, waiting);
}

static bool precedes(const Delayed *a, const Delayed *b) {
    return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->order < b->order;
}

static bool make_room_to_delay(Link *link) {
    if (link->delayed_count < link->delayed_capacity) return true;
    size_t capacity = link->delayed_capacity ? 2 * link->delayed_capacity : 64;
    if (capacity > MAX_DELAYED_FRAMES) return false;
    Delayed *grown = realloc(link->delayed, capacity * sizeof *grown);
    if (!grown) return false;
    link->delayed = grown;
    link->delayed_capacity = capacity;
    return true;
}

static void delay(Link *link, const uint8_t *bytes, size_t length, uint64_t due_ns) {
    Frame *frame = make_room_to_delay(link) ? frame_copy(bytes, length) : NULL;
    if (!frame) {
        link->counts.delay_full++;
        return;
    }
    Delayed added = {due_ns, link->next_order++, frame}, *heap = link->delayed;
    size_t at = link->delayed_count++;
    for (; at > 0 && precedes(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

unsigned link_transmit(Link *link, const uint8_t *frame, size_t length, uint64_t offered_ns,
                       uint64_t now_ns) {
    const LinkConfig *config = &link->config;
    link->counts.frames++;
    link->counts.bytes += length;
    if (config->rate > 0) spend_tokens(link, length, offered_ns);
    if (chance_happens(&link->random, config->loss)) {
        link->counts.lost++;
        return 0;
    }
    unsigned copies = chance_happens(&link->random, config->duplicate) ? 2 : 1, at_once = 0;
    link->counts.duplicated += copies - 1;
    while (copies--) {
        uint64_t delay_ns = config->delay_ns;
        if (chance_happens(&link->random, config->reorder)) {
            link->counts.reordered++;
            delay_ns +=
                (uint64_t)((1 - chance_fraction(&link->random)) * (double)config->reorder_ns);
        }
        if (delay_ns)
            delay(link, frame, length, now_ns + delay_ns);
        else
            at_once++;
    }
    return at_once;
}

uint64_t link_next_arrival(const Link *link) {
    return link->delayed_count ? link->delayed[0].due_ns : LINK_NEVER;
}

Frame *link_arrival(Link *link, uint64_t now_ns) {
    if (link_next_arrival(link) > now_ns) return NULL;
    Delayed *heap = link->delayed, last = heap[--link->delayed_count];
    Frame *arrived = heap[0].frame;
    size_t at = 0;
    for (size_t child = 1; child < link->delayed_count; at = child, child = 2 * at + 1) {
        if (child + 1 < link->delayed_count && precedes(&heap[child + 1], &heap[child])) child++;
        if (!precedes(&heap[child], &last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return arrived;
}
