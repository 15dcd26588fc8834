/* Lets the helpers meet through MPI. helper.py, in the folder above, describes the conversation. */
#include "world.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "elements.h"
#include "error.h"

#define RULES "rules "

typedef char text[WS_MESSAGE_BYTES];

ws_world_state ws_world;

static void require(wiresum_status status) {
    if (status) ws_abort("rank %d cannot join the job: %s", ws_world.rank, wiresum_last_error());
}

static void converse(const char *words, text answer) {
    char fields[sizeof "\"words\":" + sizeof(text)];
    snprintf(fields, sizeof fields, "\"words\":%s", words);
    wiresum_request *request;
    require(ws_channel_start(ws_world.job, &(ws_call){fields, .answer = answer}, &request));
    require(wiresum_wait(request));
}

/* Replaces this rank's words with rank 0's answer. Each helper has a deadline, and a rank whose
 * helper fails ends the program, so these waits need none. */
static void meet(text words) {
    text *heard = ws_world.rank ? NULL : ws_allocate(ws_world.size, sizeof(text));
    MPI_Request request;
    REAL(Igather)(words, sizeof(text), MPI_CHAR, heard, sizeof(text), MPI_CHAR, 0, MPI_COMM_WORLD,
                  &request);
    ws_await(&request, INFINITY);
    for (int rank = 0; heard && rank < ws_world.size; rank++) converse(heard[rank], words);
    free(heard);
    REAL(Ibcast)(words, sizeof(text), MPI_CHAR, 0, MPI_COMM_WORLD, &request);
    ws_await(&request, INFINITY);
}

void ws_world_join(void) {
    char rank[32], size[32], timeout[48];
    snprintf(rank, sizeof rank, "rank=%d", ws_world.rank);
    snprintf(size, sizeof size, "size=%d", ws_world.size);
    snprintf(timeout, sizeof timeout, "timeout=%.0f", ws_world.settings.timeout);
    require(wiresum_init((const char *[]){rank, size, timeout, NULL}, &ws_world.job));
    text words = "";
    converse("null", words);
    while (strncmp(words, RULES, strlen(RULES))) {
        meet(words);
        converse(words, words);
    }
    ws_elements_learn(words + strlen(RULES));
    converse("null", words);
    ws_world.job->rank = ws_world.rank;
    ws_world.job->size = ws_world.size;
}
