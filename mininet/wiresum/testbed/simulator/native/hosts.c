/* The engine's driver in virtual time. It stands in for the socket and the thread, so that the
 * engine and its Python face are the very ones that workers use. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "network.h"

#define SOURCE_IP 26
#define DESTINATION_IP 30
#define BACKLOG_DATAGRAMS 1024
#define LONGEST_WAKE_UP 20000 /* Nanoseconds until a rank reads what another has shared. */

static ws_driver *opened_last;

static ws_time clock_of(const ws_driver *driver) {
    return driver->network->stops_clocks ? 0 : driver->network->now;
}

static bool is_paused(const ws_driver *driver) {
    return driver->network->now < driver->paused_until;
}

static bool is_gone(const ws_driver *driver) {
    return !driver->engine || driver->paused_until == WS_NEVER ||
           ws_engine_is_closed(driver->engine);
}

static void send_datagram(void *context, unsigned peer __attribute__((unused)),
                          const uint8_t *header, const uint8_t *payload, size_t length) {
    ws_driver *driver = context;
    uint8_t frame[TRACED_BYTES + WS_MAX_PAYLOAD];
    edge_wrap(driver->host->edge_header, frame, WS_HEADER_BYTES + length, htons(driver->udp_port));
    memcpy(frame + EDGE_HEADER_BYTES, header, WS_HEADER_BYTES);
    if (length) memcpy(frame + TRACED_BYTES, payload, length);
    wire_send_frame(driver->network, driver->host->uplink, frame, TRACED_BYTES + length);
}

static void send_burst(void *context, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each) {
    ws_driver *driver = context;
    host_send_burst(driver->host, driver->udp_port, to, bytes, length, each);
}

static Datagram *append(Network *network, Datagrams *list, size_t length, bool is_shared) {
    Datagram *datagram = malloc(sizeof *datagram + length);
    network->out_of_memory |= !datagram;
    if (!datagram) return NULL;
    *datagram = (Datagram){.is_shared = is_shared, .length = length};
    *(list->count++ ? &list->last->next : &list->first) = datagram;
    return list->last = datagram;
}

static Datagram *take_first(Datagrams *list) {
    Datagram *first = list->first;
    if (!first) return NULL;
    list->first = first->next;
    list->count--;
    return first;
}

static uint8_t *share_datagram(void *context, unsigned local_rank, size_t length) {
    ws_driver *driver = context;
    Network *network = driver->network;
    if (chance_happens(&network->random, network->sharing_loss)) return NULL;
    Datagram *datagram = append(network, &driver->shared, length, true);
    if (!datagram) return NULL;
    datagram->rank = driver->local_ranks[local_rank];
    if (driver->shared.count == 1)
        timer_fire_by(network, &driver->sharing_timer,
                      network->now + 1 + chance_bits(&network->random) % LONGEST_WAKE_UP);
    return datagram->bytes;
}

static void advance(ws_driver *driver) {
    Network *network = driver->network;
    ws_time now = clock_of(driver), next = ws_engine_advance(driver->engine, now);
    if (!network->stops_clocks || next <= now) timer_fire_by(network, &driver->timer, next);
    uint64_t completions = ws_engine_completions(driver->engine);
    if (completions != driver->completions && !driver->has_news) {
        driver->has_news = true;
        driver->next_with_news = network->drivers_with_news;
        network->drivers_with_news = driver;
    }
    driver->completions = completions;
}

/* A foreign packet counts as received, unlike a datagram that is refused. */
bool driver_take(ws_driver *driver, const uint8_t *datagram, size_t length) {
    ws_statistics before = ws_engine_statistics(driver->engine);
    ws_engine_receive(driver->engine, datagram, length, clock_of(driver));
    ws_statistics after = ws_engine_statistics(driver->engine);
    before.packets_foreign++;
    bool is_refused = !memcmp(&before, &after, sizeof after);
    driver->network->routed.refused_by_ranks += is_refused;
    return !is_refused;
}

static void receive(ws_driver *driver, const uint8_t *bytes, size_t length, bool is_shared) {
    if (is_shared)
        ws_engine_receive_shared(driver->engine, bytes, length, clock_of(driver));
    else if (driver->network->next_ports)
        driver_take(driver, bytes, length);
    else
        ws_engine_receive(driver->engine, bytes, length, clock_of(driver));
}

static void deliver(ws_driver *driver, const uint8_t *bytes, size_t length, bool is_shared) {
    if (!driver || is_gone(driver)) return;
    if (!is_paused(driver)) {
        receive(driver, bytes, length, is_shared);
        advance(driver);
    } else if (is_shared || driver->backlog.count < BACKLOG_DATAGRAMS) {
        Datagram *copy = append(driver->network, &driver->backlog, length, is_shared);
        if (copy) memcpy(copy->bytes, bytes, length);
    }
}

bool driver_is_listening(const ws_driver *driver) {
    return driver && !is_gone(driver) && !is_paused(driver);
}

void driver_deliver(ws_driver *driver, const uint8_t *datagram, size_t length,
                    const Envelope *envelope) {
    if (!driver_is_listening(driver)) {
        deliver(driver, datagram, length, false);
        return;
    }
    node_receive(driver->network, (Node){.driver = driver}, datagram, length, envelope);
    advance(driver);
}

ws_driver *host_driver(const Host *host, uint16_t udp_port, uint32_t epoch) {
    ws_driver *driver = host->drivers;
    while (driver && (driver->udp_port != udp_port || driver->epoch != epoch))
        driver = driver->next_on_host;
    return driver;
}

static void deliver_shared(Network *network __attribute__((unused)), Timer *timer) {
    ws_driver *sender = CONTAINER(timer, ws_driver, sharing_timer);
    for (Datagram *datagram; (datagram = take_first(&sender->shared)); free(datagram)) {
        ws_driver *driver = sender->host->drivers;
        while (driver && (driver->epoch != sender->epoch || driver->rank != datagram->rank))
            driver = driver->next_on_host;
        deliver(driver, datagram->bytes, datagram->length, true);
    }
}

static void wake(Network *network, Timer *timer) {
    ws_driver *driver = CONTAINER(timer, ws_driver, timer);
    if (is_gone(driver)) return;
    if (is_paused(driver)) {
        timer_fire_by(network, timer, driver->paused_until);
        return;
    }
    for (Datagram *datagram; (datagram = take_first(&driver->backlog)); free(datagram))
        receive(driver, datagram->bytes, datagram->length, datagram->is_shared);
    advance(driver);
}

void host_receive(Network *network, Host *host, const Frame *frame) {
    Outgoing datagram = {frame->bytes, frame->length, 0};
    if (!edge_unwrap(&datagram)) return;
    if (memcmp(frame->bytes + DESTINATION_IP, host->edge_header + SOURCE_IP, 4)) {
        network->misdelivered++;
        return;
    }
    ws_driver *driver = host->drivers;
    while (driver && driver->udp_port != ntohs(datagram.udp_port)) driver = driver->next_on_host;
    deliver(driver, datagram.bytes, datagram.length, false);
}

ws_driver *host_open(Network *network, Host *host, uint16_t udp_port) {
    ws_driver *driver = opened_last = malloc(sizeof *driver);
    if (!driver) return NULL;
    *driver = (ws_driver){.timer = {WS_NEVER, wake},
                          .sharing_timer = {WS_NEVER, deliver_shared},
                          .network = network,
                          .host = host,
                          .udp_port = udp_port,
                          .number = network->driver_count++,
                          .next_made = network->made_drivers};
    return network->made_drivers = driver;
}

void driver_pause(ws_driver *driver, ws_time until) {
    driver->paused_until = ws_later(driver->paused_until, until);
    timer_fire_by(driver->network, &driver->timer, until);
}

void driver_destroy(ws_driver *driver) {
    if (opened_last == driver) opened_last = NULL;
    while (driver->backlog.count) free(take_first(&driver->backlog));
    while (driver->shared.count) free(take_first(&driver->shared));
    free(driver);
}

ws_driver *ws_driver_start(const ws_config *config, ws_congestion_rule rule, int socket,
                           const ws_sharing *sharing __attribute__((unused))) {
    ws_driver *driver = opened_last;
    opened_last = NULL;
    errno = EINVAL;
    if (!driver || (unsigned)socket != driver->number) return NULL;
    driver->transport = (ws_transport){.send = send_datagram,
                                       .share = share_datagram,
                                       .context = driver,
                                       .send_burst = send_burst};
    if (!(driver->engine = ws_engine_new(config, rule, &driver->transport))) return NULL;
    driver->epoch = config->epoch;
    driver->rank = config->rank;
    for (unsigned rank = 0, local = 0; config->domains && rank < config->size; rank++)
        if (config->domains[rank] == config->domains[config->rank])
            driver->local_ranks[local++] = rank;
    driver->next_on_host = driver->host->drivers;
    network_retain(driver->network);
    return driver->host->drivers = driver;
}

/* Closing never blocks, and the engine lingers until it has closed. */
void ws_driver_stop(ws_driver *driver) { (void)driver; }

/* The driver itself lasts as long as the network, whose events may point to it. */
void ws_driver_free(ws_driver *driver) {
    ws_driver **link = &driver->host->drivers;
    while (*link != driver) link = &(*link)->next_on_host;
    *link = driver->next_on_host;
    ws_engine_free(driver->engine);
    driver->engine = NULL;
    network_release(driver->network);
}

ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now) {
    *now = clock_of(driver);
    return driver->engine;
}

void ws_driver_leave(ws_driver *driver) {
    if (!is_gone(driver) && !is_paused(driver)) advance(driver);
}

/* A blocking wait lets the network run, though no worker's program. */
bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time timeout) {
    if (outcome && *outcome == WS_PENDING && timeout)
        network_run(driver->network, driver->network->now + timeout, false);
    return !outcome || *outcome != WS_PENDING;
}
