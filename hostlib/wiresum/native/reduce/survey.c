#include "reduce/survey.h"

#include "reduce/payload.h"

#define SAMPLES 32
#define HOLDER_BYTES 2
/* A survey takes a round trip, and reads the whole tensor first. */
#define LEAST_ZERO_SAMPLES 2
#define LEAST_CHUNKS_SAVED 8

uint32_t ws_survey_sample(const ws_collective *collective) {
    uint32_t sample = 0;
    if (collective->chunks < LEAST_CHUNKS_SAVED) return 0;
    for (unsigned i = 0; i < SAMPLES; i++) {
        /* Steps of the golden ratio fall in with no period that the tensor's rows may have. */
        uint64_t point = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
        uint64_t index = (unsigned __int128)point * collective->chunks >> 64;
        sample |= (uint32_t)ws_payload_is_zero(collective, index) << i;
    }
    return sample;
}

bool ws_survey_pays(const ws_endpoint *endpoint, const ws_collective *collective, uint32_t sample) {
    unsigned zeros = __builtin_popcount(sample), domains = endpoint->domains.count;
    /* In a scatter, a domain saves sending the chunks that it keeps. */
    if (collective->part_ends && collective->chunks / domains >= LEAST_CHUNKS_SAVED) return true;
    return zeros >= LEAST_ZERO_SAMPLES &&
           collective->chunks * zeros / SAMPLES >= LEAST_CHUNKS_SAVED;
}

/* A plan sends every value, and seldom gains a factor of two. */
bool ws_survey_beats_plans(uint32_t sample) { return __builtin_popcount(sample) > SAMPLES / 2; }

bool ws_survey_begin(ws_survey *survey, ws_endpoint *endpoint, ws_collective *subject) {
    unsigned entry_bytes = (ws_is_in_lanes(subject) ? endpoint->config.blocks : 0) + HOLDER_BYTES;
    uint64_t per_chunk = endpoint->payload_bytes / entry_bytes;
    uint64_t bytes = subject->chunks * entry_bytes;
    uint8_t *entries = ws_allocate(endpoint, bytes);
    if (!entries) return false;
    ws_collective reduction = {.count = bytes,
                               .type = WS_UINT8,
                               .op = WS_MAX,
                               .input = entries,
                               .output = entries,
                               .kept = bytes,
                               .has_sent_handshake = true,
                               .agreed = true,
                               .chunk_values = per_chunk * entry_bytes,
                               .chunks = (subject->chunks - 1) / per_chunk + 1};
    *survey = (ws_survey){endpoint, subject, reduction, entry_bytes};
    return true;
}

void ws_survey_end(ws_survey *survey) {
    free(survey->reduction.output);
    *survey = (ws_survey){0};
}

static uint8_t *entry_of(const ws_survey *survey, uint64_t index) {
    return (uint8_t *)survey->reduction.output + index * survey->entry_bytes;
}

static uint8_t *holder_bytes_of(const ws_survey *survey, uint64_t index) {
    return entry_of(survey, index + 1) - HOLDER_BYTES;
}

/* The subject's first chunk that this chunk of the reduction describes. */
static uint64_t first_described(const ws_survey *survey, uint64_t index) {
    return ws_smaller(index * survey->reduction.chunk_values, survey->reduction.count) /
           survey->entry_bytes;
}

void ws_survey_fill(ws_survey *survey, uint64_t index) {
    uint8_t domain = survey->endpoint->domains.own.domain;
    uint64_t end = first_described(survey, index + 1);
    for (uint64_t each = first_described(survey, index); each < end; each++) {
        if (ws_payload_is_zero(survey->subject, each)) continue;
        if (ws_is_in_lanes(survey->subject))
            ws_payload_exponents(survey->endpoint, survey->subject, each, entry_of(survey, each));
        memcpy(holder_bytes_of(survey, each), (uint8_t[]){domain, UINT8_MAX - domain},
               HOLDER_BYTES);
    }
}

void ws_survey_take(ws_survey *survey, uint64_t index) {
    uint64_t end = first_described(survey, index + 1);
    for (uint64_t each = first_described(survey, index); each < end; each++) {
        if (ws_survey_holder(survey, each) != WS_NO_HOLDER) continue;
        ws_payload_deliver_zeros(survey->subject, each);
        survey->endpoint->statistics.chunks_skipped++;
    }
}

int ws_survey_holder(const ws_survey *survey, uint64_t index) {
    const uint8_t *bytes = holder_bytes_of(survey, index);
    if (!bytes[0] && !bytes[1]) return WS_NO_HOLDER;
    bool is_one = bytes[0] + bytes[1] == UINT8_MAX && bytes[0] < survey->endpoint->domains.count;
    return is_one ? bytes[0] : WS_MANY_HOLDERS;
}

void ws_survey_exponents(const ws_survey *survey, uint64_t index, uint8_t *exponents) {
    memcpy(exponents, entry_of(survey, index), survey->entry_bytes - HOLDER_BYTES);
}
