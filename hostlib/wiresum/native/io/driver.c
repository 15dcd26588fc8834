#include "io/driver.h"

#include <errno.h>
#include <string.h>

#include "io/float_mode.h"
#include "io/loop.h"

struct ws_driver {
    ws_task task; /* First, so that a task's address is its driver's. */
    ws_loop *loop;
    ws_loop_state *state;
    ws_engine *engine;
    ws_transport transport;
    unsigned blocks;
    unsigned local_size;
    uint8_t seats[WS_MOST_SEATS]; /* By local rank. */
    bool uses_network;
    bool is_sending, stopped;
    uint64_t completions;
    ws_float_mode callers_mode;
};

static void send_copy(void *context, unsigned peer __attribute__((unused)), const uint8_t *header,
                      const uint8_t *payload, size_t length) {
    ws_udp_send(((ws_driver *)context)->state->udp, header, payload, length);
}

static void lend(void *context, unsigned peer __attribute__((unused)), const uint8_t *datagram,
                 size_t length) {
    ws_udp_lend(((ws_driver *)context)->state->udp, datagram, length);
}

static void send_burst(void *context, const ws_udp_address *to, const uint8_t *bytes, size_t length,
                       size_t each) {
    const ws_driver *driver = context;
    if (!driver->stopped) ws_udp_send_burst(driver->state->udp, to, bytes, length, each);
}

static uint8_t *share(void *context, unsigned local_rank, size_t length) {
    ws_driver *driver = context;
    return ws_rings_reserve(driver->state->rings, driver->seats[local_rank], length);
}

static void receive(void *context, const uint8_t *datagram, size_t length, bool is_shared) {
    ws_driver *driver = context;
    if (is_shared)
        ws_engine_receive_shared(driver->engine, datagram, length, driver->state->now);
    else
        ws_engine_receive(driver->engine, datagram, length, driver->state->now);
}

static void set_sending(ws_driver *driver, bool is_sending) {
    driver->state->senders += is_sending - driver->is_sending;
    driver->is_sending = is_sending;
}

/* A reduction spreads over all of a rank's rings, which a long path may need. A flow of messages
 * keeps to one. */
static unsigned shared_capacity(const ws_driver *driver, unsigned shares) {
    unsigned one_ring = ws_rings_capacity(driver->state->rings, driver->blocks) / shares;
    bool may_spread = driver->uses_network && one_ring >= WS_FLOW_SPAN;
    return may_spread ? one_ring * driver->local_size / 2 : one_ring;
}

/* Each sender has a fixed part of the buffers, so one that is stuck cannot hold up the others. */
static void update_transport(ws_driver *driver) {
    const ws_loop_state *state = driver->state;
    unsigned shares = state->senders + !driver->is_sending;
    ws_udp_update(state->udp, &driver->transport, driver->blocks, shares);
    if (driver->local_size < 2) return;
    unsigned *capacity = &driver->transport.capacity, in_rings = shared_capacity(driver, shares);
    if (!driver->uses_network || in_rings < *capacity)
        *capacity = in_rings > WS_LEAST_CAPACITY ? in_rings : WS_LEAST_CAPACITY;
}

static ws_time advance(ws_task *task, bool *has_completed) {
    ws_driver *driver = (ws_driver *)task;
    ws_time deadline = WS_NEVER;
    if (!driver->stopped) {
        update_transport(driver);
        deadline = ws_engine_advance(driver->engine, driver->state->now);
        set_sending(driver, ws_engine_is_sending(driver->engine));
    }
    uint64_t completions = ws_engine_completions(driver->engine);
    *has_completed |= completions != driver->completions;
    driver->completions = completions;
    return deadline;
}

ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now) {
    driver->state = ws_loop_lock(driver->loop);
    driver->callers_mode = ws_float_mode_reset();
    *now = driver->state->now;
    return driver->engine;
}

void ws_driver_leave(ws_driver *driver) {
    ws_float_mode callers_mode = driver->callers_mode;
    ws_loop_make_due(driver->loop, &driver->task);
    ws_loop_unlock(driver->loop);
    ws_float_mode_restore(callers_mode);
}

static bool is_seated(const ws_config *config, const ws_sharing *sharing) {
    size_t local_size = !config->domains;
    if (config->rank >= config->size) return false;
    for (unsigned rank = 0; config->domains && rank < config->size; rank++)
        local_size += config->domains[rank] == config->domains[config->rank];
    if (!sharing) return local_size == 1;
    for (size_t i = 0; i < sharing->count; i++)
        if (sharing->seats[i] >= sharing->memory.seats) return false;
    return sharing->count == local_size && local_size <= WS_MOST_SEATS;
}

ws_driver *ws_driver_start(const ws_config *config, ws_congestion_rule rule, int socket,
                           const ws_sharing *sharing) {
    static const ws_task_kind kind = {receive, advance};
    errno = EINVAL;
    ws_driver *driver = is_seated(config, sharing) ? calloc(1, sizeof *driver) : NULL;
    if (!driver) return NULL;
    if (sharing) memcpy(driver->seats, sharing->seats, sharing->count);
    driver->local_size = sharing ? sharing->count : 1;
    driver->uses_network = driver->local_size < config->size;
    driver->task = (ws_task){{.job = config->job, .epoch = config->epoch}, .kind = &kind};
    driver->blocks = config->blocks;
    driver->transport = (ws_transport){.send = send_copy,
                                       .lend = lend,
                                       .share = share,
                                       .context = driver,
                                       .send_burst = send_burst};
    driver->engine = ws_engine_new(config, rule, &driver->transport);
    if (!driver->engine ||
        !(driver->loop = ws_loop_join(socket, sharing ? &sharing->memory : NULL))) {
        int error = driver->engine ? errno : EINVAL;
        if (driver->engine) ws_engine_free(driver->engine);
        free(driver);
        errno = error;
        return NULL;
    }
    ws_time now;
    ws_driver_enter(driver, &now);
    ws_loop_add(driver->loop, &driver->task);
    ws_driver_leave(driver);
    return driver;
}

void ws_driver_stop(ws_driver *driver) {
    ws_time now;
    ws_driver_enter(driver, &now);
    bool was_running = !driver->stopped;
    driver->stopped = true;
    if (was_running) {
        ws_engine_close(driver->engine, false, now);
        set_sending(driver, false);
        ws_loop_remove(driver->loop, &driver->task);
    }
    ws_driver_leave(driver);
    if (was_running) ws_loop_leave(driver->loop);
}

void ws_driver_free(ws_driver *driver) {
    ws_driver_stop(driver);
    ws_engine_free(driver->engine);
    ws_loop_release(driver->loop);
    free(driver);
}

static bool has_ended(const void *outcome) { return *(const ws_outcome *)outcome != WS_PENDING; }

static bool has_closed(const void *context) {
    const ws_driver *driver = context;
    return ws_engine_is_closed(driver->engine) || driver->stopped;
}

bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time timeout) {
    ws_float_mode callers_mode = ws_float_mode_reset();
    ws_loop_lock(driver->loop);
    bool is_ready = outcome ? ws_loop_wait(driver->loop, has_ended, outcome, timeout)
                            : ws_loop_wait(driver->loop, has_closed, driver, timeout);
    ws_loop_unlock(driver->loop);
    ws_float_mode_restore(callers_mode);
    return is_ready;
}
