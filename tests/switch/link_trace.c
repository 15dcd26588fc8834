/* Drives one link in virtual time, and prints each arrival's time and frame number.
 * Arguments: rate, delay_ns, loss, duplicate, reorder, reorder_ns, queue, frames, gap_ns, tick_ns
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link.h"

#define FRAME_BYTES 1250

static void arrive(const uint8_t *frame, uint64_t now_ns) {
    uint32_t number;
    memcpy(&number, frame, sizeof number);
    printf("%" PRIu64 " %" PRIu32 "\n", now_ns, number);
}

static void transmit(Link *link, const uint8_t *frame, uint64_t offered_ns, uint64_t now_ns) {
    unsigned copies = link_transmit(link, frame, FRAME_BYTES, offered_ns, now_ns);
    while (copies--) arrive(frame, now_ns);
}

static void offer(Link *link, uint32_t number, uint64_t now_ns) {
    uint8_t frame[FRAME_BYTES] = {0};
    memcpy(frame, &number, sizeof number);
    if (link_is_free(link, sizeof frame, now_ns)) {
        transmit(link, frame, now_ns, now_ns);
        return;
    }
    Waiting waiting = {.frame = frame_copy(frame, sizeof frame), .length = sizeof frame};
    if (!link_enqueue(link, waiting, now_ns)) free(waiting.frame);
}

static uint64_t earlier(uint64_t a, uint64_t b) { return a < b ? a : b; }

int main(int argc, char **argv) {
    if (argc != 11) return 2;
    LinkConfig config = {
        .rate = atof(argv[1]),
        .delay_ns = atof(argv[2]),
        .loss = atof(argv[3]),
        .duplicate = atof(argv[4]),
        .reorder = atof(argv[5]),
        .reorder_ns = atof(argv[6]),
        .queue_limit = atof(argv[7]),
        .max_frame = FRAME_BYTES,
    };
    uint64_t frames = atof(argv[8]), gap_ns = atof(argv[9]), tick_ns = atof(argv[10]);
    Link link;
    if (!link_init(&link, &config)) return 1;
    for (uint64_t now_ns = 0, offered = 0;;) {
        for (Waiting waiting; link_dequeue(&link, now_ns, &waiting); free(waiting.frame))
            transmit(&link, waiting.frame->bytes, waiting.enqueued_ns, now_ns);
        for (; offered < frames && offered * gap_ns <= now_ns; offered++)
            offer(&link, offered, now_ns);
        for (Frame *frame; (frame = link_arrival(&link, now_ns)); free(frame))
            arrive(frame->bytes, now_ns);
        uint64_t next_ns = earlier(link_next_dequeue(&link), link_next_arrival(&link));
        if (offered < frames) next_ns = earlier(next_ns, offered * gap_ns);
        if (next_ns == LINK_NEVER) break;
        now_ns = (next_ns + tick_ns - 1) / tick_ns * tick_ns;
    }
    link_destroy(&link);
    return 0;
}
