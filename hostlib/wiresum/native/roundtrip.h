/* Estimates the round trip as RFC 6298 does, and derives the repair timers from it. */
#pragma once

#include "clock.h"

typedef struct {
    ws_time smoothed, variation; /* 0 until the first sample. */
    ws_time shortest[2];         /* In this group of samples and the one before. */
    unsigned samples;
} ws_roundtrip;

#define WS_SAMPLES_PER_GROUP 128
/* After a rank was stopped, every recent sample may be as long as the stop. */
#define WS_LONGEST_PATIENCE WS_SECOND

static inline void ws_roundtrip_sample(ws_roundtrip *trip, ws_time sample) {
    if (!trip->smoothed) *trip = (ws_roundtrip){sample, sample / 2, {sample, sample}, 0};
    if (++trip->samples % WS_SAMPLES_PER_GROUP == 0) {
        trip->shortest[1] = trip->shortest[0];
        trip->shortest[0] = sample;
    }
    trip->shortest[0] = ws_earlier(trip->shortest[0], sample);
    ws_time error = sample - trip->smoothed;
    trip->variation += ((error < 0 ? -error : error) - trip->variation) / 4;
    trip->smoothed += error / 8;
}

/* How long a packet may trail a later one before it counts as lost. A chunk's round trip includes
 * waiting for other ranks' repairs, so without the ceiling each wait would lengthen the next. */
static inline ws_time ws_patience(const ws_roundtrip *trip) {
    if (!trip->smoothed) return 10 * WS_MILLISECOND;
    ws_time margin = ws_later(4 * trip->variation, trip->smoothed / 4 + 2 * WS_MILLISECOND);
    ws_time ceiling = 4 * ws_earlier(trip->shortest[0], trip->shortest[1]) + 12 * WS_MILLISECOND;
    return ws_earlier(trip->smoothed + margin, ws_earlier(ceiling, WS_LONGEST_PATIENCE));
}

/* How long complete silence may last. The floor allows for a peer that has lost its core. */
static inline ws_time ws_silence(const ws_roundtrip *trip) {
    return ws_later(2 * ws_patience(trip), 20 * WS_MILLISECOND);
}

/* Doubles a wait for each attempt, up to where retries are no burden on anyone. */
static inline ws_time ws_backed_off(ws_time wait, unsigned attempts) {
    return ws_earlier(wait << (attempts < 8 ? attempts : 8), ws_later(wait, 200 * WS_MILLISECOND));
}
