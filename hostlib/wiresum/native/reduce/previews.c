#include "reduce/previews.h"

/* Each rank gets one from every other, perhaps all at once. */
#define MOST_RANKS 256

/* Its messages depend on no result but the ranks' agreement, and no plan can replace them. */
static bool can_be_previewed(const ws_collective *collective) {
    return !collective->offer && (!collective->count || collective->must_cancel);
}

/* It is linear, so the ranks' digests cancel if their checksums do. */
static uint64_t digest(const ws_collective *collective) {
    uint64_t sum = 0, word;
    size_t words = collective->count * ws_type_bytes(collective->type) / sizeof word;
    for (size_t i = 0; i < words; i++) {
        memcpy(&word, (const uint8_t *)collective->input + i * sizeof word, sizeof word);
        sum = (sum + word) * UINT64_C(0xd1342543de82ef95);
    }
    return sum;
}

void ws_previews_take(ws_previews *previews, const ws_header *preview, uint64_t first) {
    if (preview->sequence - first >= WS_PREVIEW_SPAN) return;
    ws_tally *tally = &previews->tallies[preview->sequence % WS_PREVIEW_SPAN];
    if (tally->number != preview->sequence || !tally->agreeing)
        *tally = (ws_tally){.number = preview->sequence, .signature = preview->message.key};
    if (ws_ranks_has(&tally->senders, preview->source)) return;
    ws_ranks_add(&tally->senders, preview->source);
    tally->agreeing += !memcmp(&tally->signature, &preview->message.key, sizeof(ws_key));
    tally->imbalance += preview->message.length;
}

static void send_preview(ws_previews *previews, ws_collective *collective, uint64_t first) {
    const uint8_t *signature = collective->signature;
    ws_packet preview = {
        .header = {.kind = WS_PREVIEW,
                   .sequence = collective->number,
                   .source = previews->endpoint->config.rank,
                   .message = {{{ws_load_u64(signature), ws_load_u64(signature + 8)}},
                               .length = digest(collective)}}};
    collective->has_sent_preview = true;
    ws_transmit(previews->endpoint, &preview, WS_ALL_PEERS, 0);
    ws_previews_take(previews, &preview.header, first);
}

void ws_previews_advance(ws_previews *previews, ws_collective *sending, uint64_t first) {
    unsigned size = previews->endpoint->config.size;
    if (!sending || size > MOST_RANKS) return;
    /* Half of the span is left for peers that are further behind. */
    uint64_t end = first + WS_PREVIEW_SPAN / 2;
    for (ws_collective *each = sending->next; each && each->number < end; each = each->next) {
        if (!can_be_previewed(each)) continue;
        if (!each->has_sent_preview) send_preview(previews, each, first);
        const ws_tally *tally = &previews->tallies[each->number % WS_PREVIEW_SPAN];
        each->is_previewed = tally->agreeing == size && !tally->imbalance;
    }
}
