/* Moves frames over wires and through switches. The embedded switch's link model does the
 * queueing, loss, duplication and reordering. */
#include <net/ethernet.h>
#include <stdlib.h>

#include "network.h"

static void trace(Network *network, const Wire *wire, Fate fate, const uint8_t *frame,
                  size_t length) {
    if (!network->traces) return;
    TraceRecord *records = network_grow(network, network->trace, network->trace_count,
                                        &network->trace_capacity, sizeof *records);
    if (!records) return;
    network->trace = records;
    TraceRecord *record = memset(&records[network->trace_count++], 0, sizeof *record);
    record->at = network->now;
    record->wire = wire - network->wires;
    record->length = length;
    record->fate = fate;
    if (!frame) return;
    memcpy(record->bytes, frame, ws_smaller(length, TRACED_BYTES));
    if (!network->next_ports) return;
    /* The first record says more than the end of the one before it. */
    size_t headers = sizeof(Envelope) + DATAGRAM_HEADER_BYTES;
    size_t first = datagram_first_record(frame + sizeof(Envelope), envelope_of(frame).length);
    memset(record->bytes + headers, 0, TRACED_BYTES - headers);
    if (first)
        memcpy(record->bytes + headers, frame + sizeof(Envelope) + first,
               ws_smaller(envelope_of(frame).length - first, TRACED_BYTES - headers));
}

static void fire_by(Network *network, Timer *timer, uint64_t at) {
    if (at != LINK_NEVER) timer_fire_by(network, timer, at);
}

static void launch(Network *network, Wire *wire, const uint8_t *frame, size_t length,
                   ws_time offered_at, ws_time lateness) {
    Link *link = &wire->link;
    uint64_t lost = link->counts.lost;
    /* Never zero, so that every copy comes through link_arrival. */
    link->config.delay_ns = wire->delay + lateness + 1 + (ws_time)(length / link->bytes_per_ns);
    link_transmit(link, frame, length, offered_at, network->now);
    trace(network, wire, link->counts.lost != lost ? LOST : lateness ? LATE : SENT, frame, length);
    fire_by(network, &wire->arrival, link_next_arrival(link));
}

static void transmit(Network *network, Wire *wire, uint8_t *frame, size_t length,
                     ws_time offered_at) {
    if (chance_happens(&network->random, wire->corrupt)) {
        trace(network, wire, CORRUPTED, frame, length);
        network_corrupt(network, frame, length);
        wire->corrupted++;
    }
    if (chance_happens(&network->random, wire->late)) {
        wire->made_late++;
        /* Every order of magnitude is about as likely, so that it meets each later round. */
        ws_time lateness = chance_bits(&network->random) % (wire->lateness + 1);
        launch(network, wire, frame, length, offered_at,
               1 + (lateness >> chance_bits(&network->random) % 16));
        if (chance_happens(&network->random, 0.5)) return;
    }
    launch(network, wire, frame, length, offered_at, 0);
}

static Datapath *sender(const Network *network, const Wire *wire) {
    return wire->source < network->switch_count ? network->switches[wire->source].datapath : NULL;
}

static void discard(Network *network, const Wire *wire, const Waiting *waiting) {
    if (sender(network, wire))
        datapath_discard(sender(network, wire), &waiting->replica);
    else
        free(waiting->frame);
}

static void enqueue(Network *network, Wire *wire, Waiting waiting) {
    bool has_room = !wire->queue_bytes || wire->queued_bytes + waiting.length <= wire->queue_bytes;
    wire->link.counts.queue_full += !has_room;
    if (has_room && link_enqueue(&wire->link, waiting, network->now)) {
        wire->queued_bytes += waiting.length;
        fire_by(network, &wire->departure, link_next_dequeue(&wire->link));
        return;
    }
    trace(network, wire, QUEUE_FULL, NULL, waiting.length);
    discard(network, wire, &waiting);
}

static void leave_switch(Network *network, Wire *wire, const Waiting *waiting) {
    const Switch *node = &network->switches[wire->source];
    QueueVisit visit = {waiting->enqueued_ns - node->booted_at, network->now - node->booted_at,
                        waiting->enqueue_depth, waiting->dequeue_depth};
    size_t length = datapath_egress(node->datapath, &waiting->replica, &visit, network->frame,
                                    wire->link.config.max_frame);
    if (length) transmit(network, wire, network->frame, length, waiting->enqueued_ns);
}

static void depart(Network *network, Timer *timer) {
    Wire *wire = CONTAINER(timer, Wire, departure);
    for (Waiting waiting; link_dequeue(&wire->link, network->now, &waiting);) {
        wire->queued_bytes -= waiting.length;
        if (sender(network, wire)) {
            leave_switch(network, wire, &waiting);
        } else {
            transmit(network, wire, waiting.frame->bytes, waiting.length, waiting.enqueued_ns);
            free(waiting.frame);
        }
    }
    fire_by(network, timer, link_next_dequeue(&wire->link));
}

static void enter_switch(Network *network, const Switch *node, uint16_t port, const Frame *frame) {
    const Replica *replicas;
    if (!node->datapath) return;
    size_t count = datapath_ingress(node->datapath, port, frame->bytes, frame->length,
                                    network->now - node->booted_at, &replicas);
    for (size_t i = 0; i < count; i++) {
        Wire *wire = replicas[i].port < DATAPATH_DROP_PORT ? node->wires[replicas[i].port] : NULL;
        Waiting waiting = waiting_replica(&replicas[i], network->now);
        if (!wire)
            datapath_discard(node->datapath, &replicas[i]);
        else if (link_is_free(&wire->link, waiting.length, network->now))
            leave_switch(network, wire, &waiting);
        else
            enqueue(network, wire, waiting);
    }
}

static void arrive(Network *network, Timer *timer) {
    Wire *wire = CONTAINER(timer, Wire, arrival);
    for (Frame *frame; (frame = link_arrival(&wire->link, network->now)); free(frame)) {
        trace(network, wire, ARRIVED, frame->bytes, frame->length);
        if (wire->target >= network->switch_count)
            (network->next_ports ? host_receive_datagram : host_receive)(
                network, &network->hosts[wire->target - network->switch_count], frame);
        else if (network->next_ports)
            router_forward(network, wire->target, frame);
        else
            enter_switch(network, &network->switches[wire->target], wire->target_port, frame);
    }
    fire_by(network, timer, link_next_arrival(&wire->link));
}

void wire_send_frame(Network *network, Wire *wire, uint8_t *frame, size_t length) {
    if (wire->mtu && length > ETH_HLEN + wire->mtu) {
        trace(network, wire, TOO_LONG, frame, length);
        network_note_too_long(network, frame);
        return;
    }
    if (link_is_free(&wire->link, length, network->now)) {
        transmit(network, wire, frame, length, network->now);
        return;
    }
    Frame *copy = frame_copy(frame, length);
    network->out_of_memory |= !copy;
    if (copy) enqueue(network, wire, (Waiting){.frame = copy, .length = length});
}

bool wire_init(Wire *wire, const LinkConfig *config) {
    wire->departure = (Timer){WS_NEVER, depart};
    wire->arrival = (Timer){WS_NEVER, arrive};
    bool made = link_init(&wire->link, config);
    /* A real wire saves nothing up: each frame waits for the whole of the one before. */
    wire->link.burst = wire->link.tokens = 0;
    return made;
}

void wire_empty(Network *network, Wire *wire) {
    for (Waiting waiting; link_pop(&wire->link, &waiting);) discard(network, wire, &waiting);
    wire->queued_bytes = 0;
}
