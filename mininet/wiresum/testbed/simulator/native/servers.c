/* A summing server: the embedded switch's gateway and datapath, in place of its socket and thread.
 */
#include <stdlib.h>

#include "network.h"

#define GATEWAY_PORT 1

static bool has_joined(const Host *host, uint32_t epoch, const ws_udp_address *address) {
    for (const Guest *guest = host->guests; guest < host->guests + host->guest_count; guest++)
        if (guest->epoch == epoch && !memcmp(&guest->address, address, sizeof *address))
            return true;
    return false;
}

static void send_burst(void *context, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each) {
    Host *host = context;
    host->network->routed.to_strangers += !has_joined(host, ws_load_u64(bytes), to);
    host_send_burst(host, SERVER_UDP_PORT, to, bytes, length, each);
}

static void run_program(void *context, const uint8_t *frame, size_t length) {
    Host *host = context;
    Network *network = host->network;
    const Switch *node = &network->switches[host - network->hosts];
    ws_time uptime = network->now - node->booted_at;
    const Replica *replicas;
    size_t count = datapath_ingress(node->datapath, GATEWAY_PORT, frame, length, uptime, &replicas);
    for (size_t i = 0; i < count; i++) {
        size_t sent =
            datapath_egress(node->datapath, &replicas[i], &(QueueVisit){uptime, uptime, 0, 0},
                            network->frame, sizeof network->frame);
        if (sent && replicas[i].port == GATEWAY_PORT)
            gateway_send(host->gateway, network->frame, sent, network->now);
    }
}

bool server_take(Host *host, const uint8_t *datagram, size_t length) {
    GatewayCounts before = gateway_counts(host->gateway);
    gateway_receive(host->gateway, datagram, length, host->network->now, run_program, host);
    GatewayCounts after = gateway_counts(host->gateway);
    return after.stray + after.unverified == before.stray + before.unverified;
}

void server_flush(Host *host) {
    Network *network = host->network;
    timer_fire_by(network, &host->flush_timer, gateway_flush(host->gateway, network->now));
}

static void flush_when_due(Network *network __attribute__((unused)), Timer *timer) {
    Host *host = CONTAINER(timer, Host, flush_timer);
    if (host->gateway) server_flush(host);
}

bool server_start(Host *host) {
    host->flush_timer = (Timer){WS_NEVER, flush_when_due};
    return (host->gateway = gateway_create(send_burst, host));
}

void server_stop(Host *host) {
    gateway_destroy(host->gateway);
    free(host->guests);
    host->gateway = NULL;
    host->guests = NULL;
    host->guest_count = host->guest_capacity = 0;
}

bool server_open_job(Host *host, const GatewayJob *job) {
    for (unsigned rank = 0; rank < job->size; rank++) {
        Guest *guests = network_grow(host->network, host->guests, host->guest_count,
                                     &host->guest_capacity, sizeof *guests);
        if (!guests) return false;
        host->guests = guests;
        guests[host->guest_count++] = (Guest){job->epoch, job->ranks[rank]};
    }
    return gateway_open(host->gateway, job);
}

void server_close_job(Host *host, uint16_t id, uint32_t epoch) {
    size_t kept = 0;
    for (size_t i = 0; i < host->guest_count; i++)
        if (host->guests[i].epoch != epoch) host->guests[kept++] = host->guests[i];
    host->guest_count = kept;
    gateway_close(host->gateway, id, epoch);
}
