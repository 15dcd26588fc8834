/* The damage to a frame that gets past a link's own check. */
#include "network.h"
#include "wire/record.h"

#define IDENTITY (EDGE_HEADER_BYTES + 2) /* Job, epoch and sequence. */
#define IDENTITY_BYTES 14
#define LOCAL_RANKS 6   /* A byte among those that is no part of the identity. */
#define LEAST_GARBAGE 8 /* So that it covers a whole lane. */

/* The payload check is linear, so two flipped bits in one sum could cancel. */
static bool may_flip_payload(Network *network, const uint8_t *frame) {
    unsigned hash = 0;
    for (int i = 0; i < IDENTITY_BYTES; i++)
        if (i != LOCAL_RANKS) hash = hash * 257 + frame[IDENTITY + i];
    bool was_flipped = network->flipped[hash % FLIPPED_SUMS];
    network->flipped[hash % FLIPPED_SUMS] = true;
    return !was_flipped;
}

static void write_garbage(Network *network, uint8_t *bytes, size_t length, size_t place) {
    size_t end = place + LEAST_GARBAGE + chance_bits(&network->random) % 64;
    if (end > length) end = length;
    if (end < place + LEAST_GARBAGE) place = end > LEAST_GARBAGE ? end - LEAST_GARBAGE : 0;
    while (place < end) bytes[place++] = chance_bits(&network->random);
}

/* Single bits flip only in its header and its first record's, since it may hold several sums. */
static void corrupt_datagram(Network *network, uint8_t *frame) {
    Envelope envelope = envelope_of(frame);
    envelope.is_damaged = true;
    uint8_t *datagram = (uint8_t *)memcpy(frame, &envelope, sizeof envelope) + sizeof envelope;
    uint64_t bits = chance_bits(&network->random);
    if (chance_happens(&network->random, 0.5)) {
        write_garbage(network, datagram, envelope.length, bits % envelope.length);
        return;
    }
    size_t first = datagram_first_record(datagram, envelope.length);
    size_t place = first && chance_happens(&network->random, 0.5)
                       ? first + bits % ws_smaller(envelope.length - first, WS_LEAST_RECORD_BYTES)
                       : bits % DATAGRAM_HEADER_BYTES;
    datagram[place] ^= 1 << chance_bits(&network->random) % 8;
}

void network_corrupt(Network *network, uint8_t *frame, size_t length) {
    if (network->next_ports) {
        corrupt_datagram(network, frame);
        return;
    }
    size_t reach =
        length > TRACED_BYTES && chance_happens(&network->random, 0.5) ? TRACED_BYTES : length;
    size_t place = chance_bits(&network->random) % reach;
    if (chance_happens(&network->random, 0.5) &&
        (place < TRACED_BYTES || may_flip_payload(network, frame))) {
        frame[place] ^= 1 << chance_bits(&network->random) % 8;
        return;
    }
    write_garbage(network, frame, length, place);
}
