#include "reduce/window.h"

#include <sys/mman.h>

/* Bounds the burst of requests for a lost tail. */
#define MOST_SUSPECTED 64

static size_t datagram_bytes(const ws_window *window) {
    return WS_HEADER_BYTES + window->endpoint->payload_bytes;
}

/* The kernel may still send from these pages once freed, so the heap must not reuse them. */
uint8_t *ws_datagrams_new(const ws_window *window) {
    void *pages = mmap(NULL, 2 * window->loss.span * datagram_bytes(window), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void ws_datagrams_free(const ws_window *window, uint8_t *datagrams) {
    if (datagrams) munmap(datagrams, 2 * window->loss.span * datagram_bytes(window));
}

uint8_t *ws_payload_in(const ws_window *window, uint8_t *datagrams, uint64_t sequence) {
    return datagrams + ws_place(window, sequence) * datagram_bytes(window) + WS_HEADER_BYTES;
}

bool ws_window_init(ws_window *window, ws_endpoint *endpoint) {
    unsigned span = endpoint->config.window;
    window->endpoint = endpoint;
    window->loss = ws_loss_timer_new(endpoint, calloc(span, sizeof(ws_sent)), span);
    window->chunks = calloc(2 * span, sizeof *window->chunks);
    window->exponents = calloc(span, sizeof *window->exponents);
    window->datagrams = ws_datagrams_new(window);
    return window->loss.sent && window->chunks && window->exponents && window->datagrams;
}

void ws_window_free(ws_window *window) {
    ws_datagrams_free(window, window->datagrams);
    free(window->loss.sent);
    free(window->chunks);
    free(window->exponents);
}

/* A full buffer drops a run of chunks, and no later result need come to expose them, since a rank
 * with a smaller window sends no further. So while the newest result is one that came by repair,
 * age alone makes a chunk overdue. */
static void suspect_tail(ws_window *window) {
    ws_loss_timer *loss = &window->loss;
    if (window->suspected < window->frontier) window->suspected = window->frontier;
    if (!window->is_tail_lost) return;
    uint64_t end = ws_smaller(loss->next, window->frontier + MOST_SUSPECTED);
    for (; window->suspected < end; window->suspected++) {
        ws_time due = ws_sent_at(loss, window->suspected)->sent_at + ws_loss_delay(&loss->rtt);
        if (!ws_chunk_at(window, window->suspected)->is_handshake)
            ws_loss_suspect(loss, window->suspected, due);
    }
}

ws_chunk *ws_window_add(ws_window *window, ws_collective *collective) {
    uint64_t sequence = ws_loss_sent(&window->loss);
    uint8_t *payload = ws_payload_in(window, window->datagrams, sequence);
    ws_chunk *chunk = ws_chunk_at(window, sequence);
    *chunk = (ws_chunk){.contribution = {.header.sequence = sequence, .payload = payload},
                        .collective = collective,
                        .is_handshake = !collective->has_sent_handshake};
    chunk->contribution.header.source = window->endpoint->config.rank;
    ws_bitmap_add(&chunk->contribution.header.domains, window->endpoint->domains.own.domain);
    suspect_tail(window);
    return chunk;
}

/* Ranks send in order, so a result shows that they have all sent every earlier chunk. */
void ws_window_take_result(ws_window *window, const ws_header *result) {
    ws_loss_timer *loss = &window->loss;
    window->in_repair -= ws_sent_at(loss, result->sequence)->retries > 0;
    ws_loss_answered(loss, result->sequence);
    if (result->sequence >= window->frontier)
        window->is_tail_lost =
            result->flags & WS_REPAIR && !ws_chunk_at(window, result->sequence)->is_handshake;
    for (; window->frontier <= result->sequence; window->frontier++)
        if (!ws_is_answered(loss, window->frontier))
            ws_loss_suspect(loss, window->frontier,
                            window->endpoint->now + ws_loss_delay(&loss->rtt));
    suspect_tail(window);
}
