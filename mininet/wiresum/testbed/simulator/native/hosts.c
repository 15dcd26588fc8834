/* The engine's driver in virtual time. It stands in for the socket and the thread, so that the
 * engine and its Python face are the very ones that workers use. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "network.h"

#define SOURCE_IP 26
#define DESTINATION_IP 30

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
    edge_wrap(&driver->host->edge, frame, WS_HEADER_BYTES + length, htons(driver->udp_port));
    memcpy(frame + EDGE_HEADER_BYTES, header, WS_HEADER_BYTES);
    if (length) memcpy(frame + TRACED_BYTES, payload, length);
    wire_send_frame(driver->network, driver->host->uplink, frame, TRACED_BYTES + length);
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

static void wake(Network *network, Timer *timer) {
    ws_driver *driver = CONTAINER(timer, ws_driver, timer);
    if (is_gone(driver)) return;
    if (is_paused(driver)) {
        timer_fire_by(network, timer, driver->paused_until);
        return;
    }
    for (unsigned i = 0; i < driver->backlog_count; i++) {
        Frame *datagram = driver->backlog[i];
        ws_engine_receive(driver->engine, datagram->bytes, datagram->length, clock_of(driver));
        free(datagram);
    }
    driver->backlog_count = 0;
    advance(driver);
}

void host_receive(Network *network, Host *host, const Frame *frame) {
    Outgoing datagram = {frame->bytes, frame->length, 0};
    if (!edge_unwrap(&datagram)) return;
    if (memcmp(frame->bytes + DESTINATION_IP, host->edge.edge_header + SOURCE_IP, 4)) {
        network->misdelivered++;
        return;
    }
    ws_driver *driver = host->drivers;
    while (driver && driver->udp_port != ntohs(datagram.udp_port)) driver = driver->next_on_host;
    if (!driver || is_gone(driver)) return;
    if (!is_paused(driver)) {
        ws_engine_receive(driver->engine, datagram.bytes, datagram.length, clock_of(driver));
        advance(driver);
    } else if (driver->backlog_count < BACKLOG_FRAMES) {
        Frame *copy = frame_copy(datagram.bytes, datagram.length);
        network->out_of_memory |= !copy;
        if (copy) driver->backlog[driver->backlog_count++] = copy;
    }
}

ws_driver *host_open(Network *network, Host *host, uint16_t udp_port) {
    ws_driver *driver = opened_last = malloc(sizeof *driver);
    if (!driver) return NULL;
    *driver = (ws_driver){.timer = {WS_NEVER, wake},
                          .network = network,
                          .host = host,
                          .udp_port = udp_port,
                          .number = network->driver_count++,
                          .next_made = network->made_drivers};
    return network->made_drivers = driver;
}

void driver_pause(ws_driver *driver, ws_time until) {
    if (!driver->backlog) driver->backlog = malloc(BACKLOG_FRAMES * sizeof *driver->backlog);
    driver->network->out_of_memory |= !driver->backlog;
    if (driver->backlog) driver->paused_until = ws_later(driver->paused_until, until);
    timer_fire_by(driver->network, &driver->timer, until);
}

void driver_destroy(ws_driver *driver) {
    if (opened_last == driver) opened_last = NULL;
    while (driver->backlog_count) free(driver->backlog[--driver->backlog_count]);
    free(driver->backlog);
    free(driver);
}

ws_driver *ws_driver_start(const ws_config *config, ws_congestion_rule rule, int socket) {
    ws_driver *driver = opened_last;
    opened_last = NULL;
    errno = EINVAL;
    if (!driver || (unsigned)socket != driver->number) return NULL;
    driver->transport = (ws_transport){.send = send_datagram, .context = driver};
    if (!(driver->engine = ws_engine_new(config, rule, &driver->transport))) return NULL;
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
