/* Puts a surveyed tensor's chunks in the order that sends the fewest bytes.
 *
 * A chunk's home is the domain that keeps its sum in a scatter, and otherwise its only holder. The
 * sequence number decides a chunk's owner, so each number takes a chunk whose home that is. When
 * none is left it takes any other, which travels as usual. All ranks work out the same order. */
#pragma once

#include "reduce/survey.h"

typedef struct {
    uint64_t first, length;
} ws_chunk_queue;

typedef struct {
    const ws_survey *survey;
    uint64_t *next;         /* For each chunk, the one after it in its queue. */
    ws_chunk_queue *queues; /* One for each domain, and a last for the chunks without a home. */
} ws_homes;

/* For a survey that has ended. Sets its subject's `chunks` to those that must travel. False if
 * memory is short. Free the homes even then. */
bool ws_homes_find(ws_homes *homes, const ws_survey *survey);
void ws_homes_free(ws_homes *homes);
/* Gives the next chunk in the window its index, its exponents and its owner's role. */
void ws_homes_assign(ws_homes *homes, ws_chunk *chunk);
