/* Tells all ranks what each chunk of a tensor holds, before any of it is sent. A chunk that is zero
 * everywhere is then left out, and the rest may go in any order.
 *
 * The survey is itself a reduction, to the largest of each byte. A chunk's entry has its blocks'
 * exponents, and then d and 255 - d from each domain d in which it is not zero. Those two come to 0
 * if there is no such domain, and to 255 if there is one. */
#pragma once

#include "reduce/window.h"

#define WS_NO_HOLDER (-1)
#define WS_MANY_HOLDERS (-2)

typedef struct {
    ws_endpoint *endpoint;
    ws_collective *subject; /* NULL while there is no survey. */
    ws_collective reduction;
    unsigned entry_bytes;
} ws_survey;

/* For the handshake. Has a bit for each of 32 chunks, which is set if that one is zero here. */
uint32_t ws_survey_sample(const ws_collective *collective);
/* For these two, `sample` has the bits that every rank set. */
bool ws_survey_pays(const ws_endpoint *endpoint, const ws_collective *collective, uint32_t sample);
bool ws_survey_beats_plans(uint32_t sample);

/* False if memory is short. */
bool ws_survey_begin(ws_survey *survey, ws_endpoint *endpoint, ws_collective *subject);
void ws_survey_end(ws_survey *survey);
/* Writes this rank's entries for one chunk of the reduction, just before that is sent. */
void ws_survey_fill(ws_survey *survey, uint64_t index);
/* After the result of one such chunk, gives the output its zeros. */
void ws_survey_take(ws_survey *survey, uint64_t index);

static inline bool ws_survey_is_running(const ws_survey *survey) {
    return survey->reduction.chunks_done < survey->reduction.chunks;
}

/* These two are about a chunk of the subject. Its holder is the domain in which it is not zero. */
int ws_survey_holder(const ws_survey *survey, uint64_t index);
void ws_survey_exponents(const ws_survey *survey, uint64_t index, uint8_t *exponents);
