#include "reduce/homes.h"

#include "reduce/balancer.h"

#define NO_HOME (-1)

/* Call it for falling indices. `rank` follows them, from the last rank down. */
static int keeper_of(const ws_survey *survey, uint64_t index, unsigned *rank) {
    const ws_collective *subject = survey->subject;
    const ws_address *addresses = survey->endpoint->domains.addresses;
    uint64_t first = index * subject->chunk_values;
    uint64_t end = ws_smaller(first + subject->chunk_values, subject->count);
    while (*rank && subject->part_ends[*rank - 1] >= end) --*rank;
    unsigned domain = addresses[*rank].domain;
    for (unsigned before = *rank; before && subject->part_ends[before - 1] > first; before--)
        if (addresses[before - 1].domain != domain) return NO_HOME;
    return domain;
}

bool ws_homes_find(ws_homes *homes, const ws_survey *survey) {
    ws_endpoint *endpoint = survey->endpoint;
    ws_collective *subject = survey->subject;
    unsigned domains = endpoint->domains.count, rank = endpoint->config.size - 1;
    *homes = (ws_homes){survey, ws_allocate(endpoint, subject->chunks * sizeof *homes->next),
                        ws_allocate(endpoint, (domains + 1) * sizeof *homes->queues)};
    if (!homes->next || !homes->queues) return false;
    uint64_t travelling = 0;
    for (uint64_t index = subject->chunks; index--;) {
        int holder = ws_survey_holder(survey, index);
        if (holder == WS_NO_HOLDER) continue;
        int home = subject->part_ends ? keeper_of(survey, index, &rank) : holder;
        ws_chunk_queue *queue = &homes->queues[home < 0 || domains == 1 ? domains : (unsigned)home];
        homes->next[index] = queue->first;
        *queue = (ws_chunk_queue){index, queue->length + 1};
        travelling++;
    }
    subject->chunks = travelling;
    return true;
}

void ws_homes_free(ws_homes *homes) {
    free(homes->next);
    free(homes->queues);
    *homes = (ws_homes){0};
}

/* The longest queue is the one whose own turns are least likely to empty it. */
static ws_chunk_queue *spare_queue(ws_homes *homes, unsigned domains) {
    ws_chunk_queue *spare = &homes->queues[domains];
    if (spare->length) return spare;
    for (unsigned domain = 0; domain < domains; domain++)
        if (homes->queues[domain].length > spare->length) spare = &homes->queues[domain];
    return spare;
}

void ws_homes_assign(ws_homes *homes, ws_chunk *chunk) {
    const ws_endpoint *endpoint = homes->survey->endpoint;
    unsigned domains = endpoint->domains.count;
    ws_chunk_queue *queue = &homes->queues[chunk->contribution.header.sequence % domains];
    /* A server spares a holder the copies of its result. */
    bool is_for_server = ws_is_routed(endpoint) && chunk->exponents[WS_CHOICE] != WS_ON_WORKERS;
    if (!queue->length)
        queue = spare_queue(homes, domains);
    else if (ws_is_scattered(chunk->collective))
        chunk->role = WS_OWNER_KEEPS;
    else if (!is_for_server)
        chunk->role = WS_OWNER_HOLDS;
    chunk->index = queue->first;
    *queue = (ws_chunk_queue){homes->next[queue->first], queue->length - 1};
    ws_survey_exponents(homes->survey, chunk->index, chunk->exponents);
}
