#include "reduce/stream.h"

#include "reduce/handshake.h"
#include "reduce/payload.h"

#define LOSS_FLOOR_PACKETS 8
#define DELAY_FLOOR_BLOCKS 32
#define INITIAL_BLOCKS 48
/* A loss costs TCP less than it costs a sum, which all ranks must repair. */
#define ROUTED_LOSS_FLOOR 18
/* A chunk keeps only its summer's link busy. */
#define ROUTED_FLOOR_FOR_EACH_DOMAIN 3

bool ws_stream_init(ws_stream *stream, ws_endpoint *endpoint, ws_congestion_manager *manager) {
    const ws_config *config = &endpoint->config;
    stream->endpoint = stream->previews.endpoint = endpoint;
    ws_cwnd limits = {.size = INITIAL_BLOCKS / config->blocks,
                      .most = config->window,
                      .loss_floor = LOSS_FLOOR_PACKETS,
                      .delay_floor = fmax(DELAY_FLOOR_BLOCKS / config->blocks, LOSS_FLOOR_PACKETS)};
    if (ws_is_routed(endpoint)) {
        limits.loss_floor = ROUTED_LOSS_FLOOR;
        limits.delay_floor =
            fmax(ROUTED_FLOOR_FOR_EACH_DOMAIN * endpoint->domains.count, LOSS_FLOOR_PACKETS);
    }
    ws_congestion_init(&stream->congestion, manager, limits);
    if (ws_is_routed(endpoint)) ws_congestion_do_without_marks(&stream->congestion);
    ws_slot_limit_init(&stream->slots, config->window);
    if (!ws_window_init(&stream->window, endpoint)) return false;
    ws_directions_init(&stream->directions, &stream->window, &stream->congestion.cwnd);
    return ws_local_sums_init(&stream->local_sums, &stream->window) &&
           ws_merger_init(&stream->merger, &stream->window);
}

void ws_stream_free(ws_stream *stream) {
    ws_merger_free(&stream->merger);
    ws_local_sums_free(&stream->local_sums);
    ws_window_free(&stream->window);
}

/* Counts as it goes, so that the statistic includes a collective that has not ended yet. */
static void account_time(ws_stream *stream) {
    ws_time now = stream->endpoint->now;
    if (stream->first)
        stream->endpoint->statistics.collective_nanoseconds += now - stream->timed_at;
    stream->timed_at = now;
}

/* Otherwise the first handshake on a long path would look lost. */
static void learn_rtt_from_pings(ws_stream *stream) {
    ws_time longest = ws_farthest_rtt(stream->endpoint);
    if (longest) ws_rtt_sample(&stream->window.loss.rtt, longest);
}

void ws_stream_post(ws_stream *stream, ws_collective *collective) {
    if (!stream->posted && ws_is_routed(stream->endpoint)) learn_rtt_from_pings(stream);
    account_time(stream);
    ws_payload_cut(stream->endpoint, collective);
    collective->number = stream->posted++;
    *(stream->first ? &stream->last->next : &stream->first) = collective;
    stream->last = collective;
    if (!stream->sending) stream->sending = collective;
}

static bool has_switches(const ws_endpoint *endpoint) {
    return endpoint->domains.count > 1 && !ws_is_routed(endpoint);
}

/* Sends a domain's sum, or a rank's values. Where a switch adds this rank's own chunks too, all
 * leave, and lie in the window as whole bursts. Elsewhere its own leave gaps, which a copy closes.
 */
static void contribute_to(ws_stream *stream, const ws_packet *packet, unsigned peer) {
    ws_endpoint *endpoint = stream->endpoint;
    const ws_header *header = &packet->header;
    ws_owner_role role = ws_chunk_at(&stream->window, header->sequence)->role;
    bool is_for_ring = header->kind == WS_PIECE && role != WS_OWNER_HOLDS;
    if (header->kind == WS_CONTRIBUTION && has_switches(endpoint) && role != WS_OWNER_KEEPS)
        ws_transmit_in_place(endpoint, packet, peer);
    else if (is_for_ring || peer == endpoint->config.rank)
        ws_stream_merge(stream, packet);
    else
        ws_transmit(endpoint, packet, peer, 0);
}

static void contribute(ws_stream *stream, const ws_packet *packet) {
    ws_endpoint *endpoint = stream->endpoint;
    uint64_t sequence = packet->header.sequence;
    unsigned owner = ws_owner(endpoint, sequence);
    if (!ws_is_routed(endpoint) || packet->header.kind != WS_CONTRIBUTION) {
        contribute_to(stream, packet, owner);
        return;
    }
    int server = ws_directed_server(endpoint, ws_chunk_at(&stream->window, sequence));
    if (server >= 0)
        ws_transmit_to_server(endpoint, packet, owner, server);
    else
        contribute_to(stream, packet, ws_site_summer(endpoint, sequence));
}

void ws_stream_take_part(ws_stream *stream, const ws_packet *part) {
    const ws_packet *sum = ws_local_sums_add(&stream->local_sums, part);
    if (sum) contribute(stream, sum);
}

static ws_packet part_of(const ws_chunk *chunk) {
    ws_packet part = chunk->contribution;
    part.header.kind = WS_PART;
    return part;
}

void ws_stream_resend_part(ws_stream *stream, const ws_chunk *chunk) {
    ws_endpoint *endpoint = stream->endpoint;
    ws_packet part = part_of(chunk);
    if (!part.payload) return;
    ws_transmit(endpoint, &part, ws_own_leader(endpoint, part.header.sequence), 0);
    endpoint->statistics.retransmits++;
}

/* A part that reaches its leader needs no copy here. One that finds no room is kept for repair. */
static void send_part(ws_stream *stream, ws_chunk *chunk) {
    ws_endpoint *endpoint = stream->endpoint;
    _Alignas(64) uint8_t own[WS_MAX_PAYLOAD];
    ws_packet part = part_of(chunk);
    unsigned leader = ws_own_leader(endpoint, part.header.sequence);
    bool leads = leader == endpoint->config.rank;
    uint8_t *room = leads ? own : ws_room_at_neighbour(endpoint, &part, leader);
    ws_payload_fill(endpoint, chunk, room ? room : (uint8_t *)part.payload);
    if (room) chunk->contribution.payload = NULL;
    part.payload = room;
    if (leads) ws_stream_take_part(stream, &part);
}

static void send_handshake(ws_stream *stream, ws_chunk *chunk) {
    ws_endpoint *endpoint = stream->endpoint;
    ws_packet *packet = &chunk->contribution;
    ws_handshake_fill(endpoint, &stream->directions.balancer, chunk, (uint8_t *)packet->payload);
    if (ws_handshake_is_multicast(endpoint)) {
        ws_transmit(endpoint, packet, WS_ALL_PEERS, 0);
        ws_stream_merge(stream, packet);
    } else {
        contribute(stream, packet);
    }
}

static bool is_of_survey(const ws_stream *stream, const ws_chunk *chunk) {
    return chunk->collective == &stream->survey.reduction;
}

static void send_data(ws_stream *stream, ws_chunk *chunk) {
    ws_endpoint *endpoint = stream->endpoint;
    ws_packet *packet = &chunk->contribution;
    memcpy(chunk->exponents, ws_agreed_exponents(&stream->window, packet->header.sequence),
           WS_MAX_BLOCKS);
    if (chunk->collective->is_surveyed) ws_homes_assign(&stream->homes, chunk);
    if (ws_is_scattered(chunk->collective))
        ws_scatter_pace_chunk_sent(&stream->congestion.manager->scatter_pace,
                                   endpoint->config.size);
    if (is_of_survey(stream, chunk)) ws_survey_fill(&stream->survey, chunk->index);
    ws_payload_describe(endpoint, chunk);
    ws_congestion_sent(&stream->congestion, endpoint->now);
    bool is_sum = packet->header.kind != WS_VALUES;
    if (is_sum && endpoint->domains.own_size > 1) {
        send_part(stream, chunk);
        return;
    }
    ws_payload_fill(endpoint, chunk, (uint8_t *)packet->payload);
    if (is_sum) ws_seal(endpoint, packet);
    if (ws_payload_goes_by_domains(endpoint, chunk))
        contribute_to(stream, packet, ws_own_leader(endpoint, packet->header.sequence));
    else
        contribute(stream, packet);
}

static void forget_survey(ws_stream *stream) {
    ws_homes_free(&stream->homes);
    ws_survey_end(&stream->survey);
    stream->congestion.manager->scatter_pace.is_scattering = false;
}

static void send_chunk(ws_stream *stream, ws_collective *collective) {
    ws_chunk *chunk = ws_window_add(&stream->window, collective);
    collective->has_sent_handshake = true;
    if (!chunk->is_handshake) chunk->ordinal = chunk->index = collective->chunks_sent++;
    bool is_last = collective == stream->sending && collective->chunks_sent == collective->chunks;
    if (is_last) stream->sending = collective->next;
    ws_directions_add(&stream->directions, chunk);
    (chunk->is_handshake ? send_handshake : send_data)(stream, chunk);
    if (is_last && stream->survey.subject) forget_survey(stream);
}

static bool may_send(ws_stream *stream, const ws_collective *collective) {
    const ws_loss_timer *loss = &stream->window.loss;
    /* Data waits for agreement, or ranks with different lengths would run into the next call. */
    if (!collective || (collective->has_sent_handshake && !collective->agreed)) return false;
    if (collective->has_sent_handshake && collective->chunks_sent == collective->chunks)
        return false;
    if (loss->next >= loss->base + loss->span) return false;
    if (!ws_directions_allow(&stream->directions)) return false;
    /* A chunk in repair has left the network, but repair too must stay bounded. */
    unsigned in_flight =
        loss->in_flight - ws_smaller(stream->window.in_repair, stream->congestion.cwnd.size);
    bool needs_slots = collective->lane_bits && collective->route == WS_THROUGH_SWITCHES &&
                       has_switches(stream->endpoint);
    if (needs_slots && in_flight >= stream->slots.limit) return false;
    /* A host that merges must have room for other ranks' parts as well as for results. */
    unsigned fitting = ws_capacity_share(stream->congestion.manager, 1) / 3 * 2;
    if (!needs_slots && in_flight > fitting) return false;
    return ws_congestion_allows(&stream->congestion, in_flight);
}

bool ws_stream_send(ws_stream *stream) {
    account_time(stream);
    ws_previews_advance(&stream->previews, stream->sending, ws_stream_finished(stream));
    for (unsigned sent = 0; sent < WS_MAX_WINDOW; sent++) {
        bool surveys = ws_survey_is_running(&stream->survey);
        ws_collective *collective = surveys ? &stream->survey.reduction : stream->sending;
        if (!may_send(stream, collective)) return false;
        send_chunk(stream, collective);
        if (surveys) break; /* One such chunk has read hundreds of the tensor's. */
    }
    return true;
}

void ws_stream_take_preview(ws_stream *stream, const ws_header *preview) {
    ws_previews_take(&stream->previews, preview, ws_stream_finished(stream));
}

static void complete_first(ws_stream *stream, ws_outcome outcome) {
    ws_collective *collective = stream->first;
    stream->first = collective->next;
    ws_complete(stream->endpoint, &collective->outcome, outcome);
}

static bool take_reply(ws_stream *stream, ws_collective *collective, const ws_packet *reply) {
    if (!ws_handshake_accept(&stream->window, collective, reply)) return false;
    if (collective->is_surveyed && !ws_survey_begin(&stream->survey, stream->endpoint, collective))
        return false;
    collective->agreed = true;
    if (ws_is_scattered(collective)) stream->congestion.manager->scatter_pace.is_scattering = true;
    if (collective->signatures) {
        collective->chunks = 0;
        if (stream->sending == collective) stream->sending = collective->next;
    }
    if (collective->chunks && collective->route != stream->route) {
        stream->route = collective->route;
        ws_congestion_path_changed(&stream->congestion);
    }
    return true;
}

static bool has_due_length(const ws_endpoint *endpoint, const ws_chunk *chunk, size_t length) {
    uint64_t sequence = chunk->contribution.header.sequence;
    bool is_kept_elsewhere = chunk->role == WS_OWNER_KEEPS &&
                             !ws_is_local(&endpoint->domains, ws_owner(endpoint, sequence));
    return length == (is_kept_elsewhere ? 0 : chunk->contribution.length);
}

static void take_survey_result(ws_stream *stream, const ws_chunk *chunk) {
    ws_collective *subject = stream->survey.subject;
    ws_survey_take(&stream->survey, chunk->index);
    if (ws_survey_is_running(&stream->survey)) return;
    if (!ws_homes_find(&stream->homes, &stream->survey)) {
        subject->agreed = false; /* Nothing more is sent before the engine fails. */
    } else if (!subject->chunks) {
        stream->sending = subject->next;
        forget_survey(stream);
    }
}

static bool take_data(ws_stream *stream, const ws_chunk *chunk, const ws_packet *result) {
    ws_loss_timer *loss = &stream->window.loss;
    const ws_header *header = &result->header;
    bool is_repair = header->flags & WS_REPAIR, is_marked = header->flags & WS_CONGESTED;
    bool is_by_switch = header->flags & (WS_BY_SWITCH | WS_OTHERS_BY_SWITCH);
    if (!has_due_length(stream->endpoint, chunk, result->length)) return false;
    if (result->length) ws_payload_deliver(stream->endpoint, chunk, result->payload);
    chunk->collective->chunks_done++;
    if (chunk->ordinal + loss->span < chunk->collective->chunks)
        memcpy(ws_agreed_exponents(&stream->window, header->sequence), header->exponents,
               WS_MAX_BLOCKS);

    ws_time rtt = is_repair ? 0 : ws_loss_sample(loss, header->sequence);
    ws_directions_learn(&stream->directions, chunk, rtt, is_repair);
    if (is_repair && ws_sent_at(loss, header->sequence)->sent_at >= stream->congestion.cwnd.cut_at)
        ws_congestion_lost(&stream->congestion);
    ws_congestion_delivered(&stream->congestion, stream->endpoint->now, rtt, is_marked);
    ws_slot_sample sample = {header->sequence, loss->next, loss->in_flight, rtt, !is_by_switch};
    if (!is_repair && chunk->contribution.header.kind == WS_CONTRIBUTION &&
        !ws_is_routed(stream->endpoint))
        ws_slot_limit_update(&stream->slots, sample);
    ws_statistics *statistics = &stream->endpoint->statistics;
    if (is_of_survey(stream, chunk)) return true;
    ++*(is_by_switch ? &statistics->chunks_in_switch : &statistics->chunks_on_host);
    statistics->chunks_repaired += is_repair;
    statistics->chunks_marked += is_marked;
    return true;
}

static bool is_finished(const ws_collective *collective) {
    return collective->agreed && collective->chunks_done == collective->chunks;
}

void ws_stream_take_result(ws_stream *stream, const ws_packet *result) {
    ws_window *window = &stream->window;
    uint64_t sequence = result->header.sequence;
    if (sequence >= window->loss.next || ws_is_answered(&window->loss, sequence)) return;
    ws_chunk *chunk = ws_chunk_at(window, sequence);
    if (memcmp(&result->header.domains, &stream->endpoint->domains.all, sizeof(ws_bitmap)) ||
        !(chunk->is_handshake ? take_reply(stream, chunk->collective, result)
                              : take_data(stream, chunk, result))) {
        stream->endpoint->statistics.packets_damaged++;
        return;
    }
    account_time(stream);
    stream->endpoint->progress_at = stream->endpoint->now;
    ws_directions_follow(&stream->directions, chunk, &result->header);
    ws_window_take_result(window, &result->header);
    ws_merger_finish(&stream->merger, result, ws_local_sums_hold(&stream->local_sums, result));
    if (is_of_survey(stream, chunk)) take_survey_result(stream, chunk);
    /* Collectives end in the order in which they were posted. */
    while (stream->first && is_finished(stream->first))
        complete_first(stream, stream->first->signatures ? WS_MISMATCH : WS_DONE);
}

void ws_stream_merge(ws_stream *stream, const ws_packet *packet) {
    const ws_packet *result = ws_merger_add(&stream->merger, packet);
    if (result) ws_stream_take_result(stream, result);
}

void ws_stream_fail(ws_stream *stream) {
    /* From here on `posted` counts only the collectives that finished. */
    if (stream->first) stream->posted = stream->first->number;
    while (stream->first) complete_first(stream, WS_FAILED);
    stream->sending = NULL;
    if (stream->survey.subject) forget_survey(stream);
}
