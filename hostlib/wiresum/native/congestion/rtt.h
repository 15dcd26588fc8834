/* Estimates the round-trip time as RFC 6298 does, and derives the loss timer's waits from it. */
#pragma once

#include "base/clock.h"

typedef struct {
    ws_time smoothed, variation; /* 0 until the first sample. */
    ws_time shortest[2];         /* In this group of samples and the one before. */
    unsigned samples;
    /* Where packets take different paths, the round trip of a usual one with empty queues. */
    ws_time usual;
} ws_rtt;

#define WS_SAMPLES_PER_GROUP 128
/* After a rank was stopped, every recent sample may be as long as the stop. */
#define WS_LONGEST_LOSS_DELAY WS_SECOND

static inline void ws_rtt_sample(ws_rtt *rtt, ws_time sample) {
    if (!rtt->smoothed) *rtt = (ws_rtt){sample, sample / 2, {sample, sample}, 0, rtt->usual};
    if (++rtt->samples % WS_SAMPLES_PER_GROUP == 0) {
        rtt->shortest[1] = rtt->shortest[0];
        rtt->shortest[0] = sample;
    }
    rtt->shortest[0] = ws_earlier(rtt->shortest[0], sample);
    ws_time error = sample - rtt->smoothed;
    rtt->variation += ((error < 0 ? -error : error) - rtt->variation) / 4;
    rtt->smoothed += error / 8;
}

/* How long a packet may trail a later one before it counts as lost. A chunk's round trip includes
 * waiting for other ranks' repairs, so without the ceiling each wait would lengthen the next. */
static inline ws_time ws_loss_delay(const ws_rtt *rtt) {
    if (!rtt->smoothed) return 10 * WS_MILLISECOND;
    ws_time margin = ws_later(4 * rtt->variation, rtt->smoothed / 4 + 2 * WS_MILLISECOND);
    ws_time shortest = ws_later(ws_earlier(rtt->shortest[0], rtt->shortest[1]), rtt->usual);
    ws_time ceiling = 4 * shortest + 12 * WS_MILLISECOND;
    return ws_earlier(rtt->smoothed + margin, ws_earlier(ceiling, WS_LONGEST_LOSS_DELAY));
}

/* How long to wait when nothing at all is answered. The floor allows for a peer that is waiting
 * for a processor. */
static inline ws_time ws_retransmission_timeout(const ws_rtt *rtt) {
    return ws_later(2 * ws_loss_delay(rtt), 20 * WS_MILLISECOND);
}

/* Doubles a wait for each attempt, up to 200 ms. */
static inline ws_time ws_backed_off(ws_time wait, unsigned attempts) {
    return ws_earlier(wait << (attempts < 8 ? attempts : 8), ws_later(wait, 200 * WS_MILLISECOND));
}
