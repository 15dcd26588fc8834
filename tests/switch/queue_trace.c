/* Drives one queue, whose limit is the argument. A line of input is "FLOW RANK LENGTH" to push a
 * frame, or "pop". Prints each popped frame's number and the depth that it saw. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "queue.h"

int main(int argc, char **argv) {
    Queue queue;
    if (argc != 2 || !queue_init(&queue, atoi(argv[1]))) return 2;
    Waiting in = {0};
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        if (sscanf(line, "%u %u %u", &in.ranking.flow, &in.ranking.rank, &in.length) == 3) {
            queue_push(&queue, in);
            in.enqueued_ns++;
        } else if (queue.depth) {
            Waiting out = queue_pop(&queue);
            printf("%" PRIu64 " %" PRIu32 "\n", out.enqueued_ns, out.dequeue_depth);
        }
    }
    queue_destroy(&queue);
    return 0;
}
