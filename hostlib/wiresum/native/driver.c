#define _GNU_SOURCE
#include "driver.h"

#include <errno.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "datagrams.h"
#include "demux.h"

/* What the drivers of one socket share. Its lock guards their engines too. */
typedef struct endpoint {
    int socket, timer;
    ws_datagrams *datagrams;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t completed;
    ws_time now, timer_at;
    ws_demux demux;
    ws_driver *founder; /* Counts the datagrams that are for nobody, until it stops. */
    ws_driver *due;     /* To be advanced before the lock is released. */
    ws_driver *timed;   /* Those with a deadline, so that idle ones cost nothing. */
    unsigned senders;   /* Those with packets in flight. */
    bool stopping;
    /* Guarded by `endpoints_lock`. */
    unsigned running, references;
    struct endpoint *next;
} endpoint;

struct ws_driver {
    ws_binding binding; /* First, so that a binding's address is its driver's. */
    endpoint *shared;
    ws_engine *engine;
    ws_driver *next_due, *next_timed;
    bool is_due, is_timed, is_sending, stopped;
    ws_time deadline;
    uint64_t completions;
    fenv_t callers_environment;
};

static pthread_mutex_t endpoints_lock = PTHREAD_MUTEX_INITIALIZER;
static endpoint *endpoints; /* Those whose threads run. */

/* A forked child has none of the threads, and may start engines of its own. */
static void forget_endpoints(void) {
    pthread_mutex_init(&endpoints_lock, NULL);
    endpoints = NULL;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_endpoints);
}

static ws_time monotonic_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * WS_SECOND + time.tv_nsec;
}

static struct timespec as_timespec(ws_time time) {
    return (struct timespec){time / WS_SECOND, time % WS_SECOND};
}

/* A timer that fires early does no harm, so it is only ever moved earlier. */
static void wake_by(endpoint *shared, ws_time time) {
    if (time >= shared->timer_at) return;
    shared->timer_at = time;
    struct itimerspec setting = {.it_value = as_timespec(time)};
    timerfd_settime(shared->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void lock(endpoint *shared) {
    pthread_mutex_lock(&shared->lock);
    shared->now = monotonic_now();
}

static void make_due(ws_driver *driver) {
    if (driver->is_due) return;
    driver->is_due = true;
    driver->next_due = driver->shared->due;
    driver->shared->due = driver;
}

static void set_sending(ws_driver *driver, bool is_sending) {
    driver->shared->senders += is_sending - driver->is_sending;
    driver->is_sending = is_sending;
}

/* Each sender has a fixed part of the buffers, so one that is stuck cannot hold up the others. */
static void advance(ws_driver *driver) {
    endpoint *shared = driver->shared;
    ws_socket_state state = ws_datagrams_state(shared->datagrams);
    state.buffer_bytes /= shared->senders + !driver->is_sending;
    ws_engine_set_socket(driver->engine, &state, shared->now);
    driver->deadline = ws_engine_advance(driver->engine, shared->now);
    set_sending(driver, ws_engine_is_sending(driver->engine));
    wake_by(shared, driver->deadline);
    if (driver->deadline == WS_NEVER || driver->is_timed) return;
    driver->is_timed = true;
    driver->next_timed = shared->timed;
    shared->timed = driver;
}

static void advance_and_unlock(endpoint *shared) {
    bool changed = false;
    for (ws_driver *driver; (driver = shared->due); shared->due = driver->next_due) {
        driver->is_due = false;
        if (!driver->stopped) advance(driver);
        uint64_t completions = ws_engine_completions(driver->engine);
        changed |= completions != driver->completions;
        driver->completions = completions;
    }
    if (shared->datagrams) ws_datagrams_flush(shared->datagrams);
    pthread_mutex_unlock(&shared->lock);
    if (changed) pthread_cond_broadcast(&shared->completed);
}

/* A program may flush subnormal numbers to zero, which must not change a result's bits. */
ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now) {
    lock(driver->shared);
    fegetenv(&driver->callers_environment);
    fesetenv(FE_DFL_ENV);
    *now = driver->shared->now;
    return driver->engine;
}

void ws_driver_leave(ws_driver *driver) {
    fenv_t callers_environment = driver->callers_environment;
    make_due(driver);
    advance_and_unlock(driver->shared);
    fesetenv(&callers_environment);
}

static void deliver(void *context, const uint8_t *datagram, size_t length) {
    ws_driver *driver = context;
    if (!driver) return;
    ws_engine_receive(driver->engine, datagram, length, driver->shared->now);
    make_due(driver);
}

static void route(void *context, const uint8_t *datagram, size_t length) {
    endpoint *shared = context;
    ws_binding *binding = ws_demux_route(&shared->demux, datagram, length, shared->now);
    deliver(binding, datagram, length);
}

static void take_deadlines(endpoint *shared) {
    ws_time next = WS_NEVER;
    for (ws_driver **link = &shared->timed, *driver; (driver = *link);) {
        if (driver->deadline == WS_NEVER) {
            driver->is_timed = false;
            *link = driver->next_timed;
            continue;
        }
        if (driver->deadline <= shared->now)
            make_due(driver);
        else
            next = ws_earlier(next, driver->deadline);
        link = &driver->next_timed;
    }
    shared->timer_at = WS_NEVER;
    wake_by(shared, next);
}

static void *run(void *context) {
    endpoint *shared = context;
    fesetenv(FE_DFL_ENV);
    for (bool stopping = false; !stopping;) {
        struct pollfd sources[] = {{shared->socket, POLLIN, 0}, {shared->timer, POLLIN, 0}};
        poll(sources, 2, -1);
        int reads = sources[0].revents ? ws_datagrams_read(shared->datagrams) : 0;
        lock(shared);
        uint64_t expirations;
        if (sources[1].revents && read(shared->timer, &expirations, sizeof expirations) > 0)
            take_deadlines(shared);
        ws_datagrams_deliver(shared->datagrams, reads, route, shared);
        wake_by(shared, ws_demux_expire(&shared->demux, shared->now, deliver, shared->founder));
        stopping = shared->stopping;
        advance_and_unlock(shared);
    }
    return NULL;
}

/* The thread blocks every signal, so that Ctrl-C reaches the program's own threads. */
static int start_thread(endpoint *shared) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&shared->thread, NULL, run, shared);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error) pthread_setname_np(shared->thread, "wiresum-engine");
    return error;
}

static void release_descriptors(endpoint *shared) {
    ws_datagrams_free(shared->datagrams);
    if (shared->timer >= 0) close(shared->timer);
    shared->datagrams = NULL;
    shared->timer = -1;
}

static void free_endpoint(endpoint *shared) {
    release_descriptors(shared);
    pthread_cond_destroy(&shared->completed);
    pthread_mutex_destroy(&shared->lock);
    free(shared);
}

/* NULL sets errno. */
static endpoint *start_endpoint(int socket) {
    endpoint *shared = calloc(1, sizeof *shared);
    if (!shared) return NULL;
    shared->socket = socket;
    shared->timer_at = WS_NEVER;
    shared->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    int error = shared->timer < 0 ? errno : 0;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&shared->completed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&shared->lock, NULL);
    shared->datagrams = ws_datagrams_new(socket);
    if (!error) error = shared->datagrams ? start_thread(shared) : ENOMEM;
    if (!error) return shared;
    free_endpoint(shared);
    errno = error;
    return NULL;
}

static endpoint *join_endpoint(int socket) {
    pthread_mutex_lock(&endpoints_lock);
    endpoint **link = &endpoints;
    while (*link && (*link)->socket != socket) link = &(*link)->next;
    endpoint *shared = *link ? *link : (*link = start_endpoint(socket));
    if (shared) {
        shared->running++;
        shared->references++;
    }
    pthread_mutex_unlock(&endpoints_lock);
    return shared;
}

/* The last to leave ends the thread. Python may not collect a closed engine for a long time, so the
 * descriptors go now. */
static void leave_endpoint(endpoint *shared) {
    pthread_mutex_lock(&endpoints_lock);
    if (!--shared->running) {
        endpoint **link = &endpoints;
        while (*link != shared) link = &(*link)->next;
        *link = shared->next;
        lock(shared);
        shared->stopping = true;
        wake_by(shared, shared->now);
        pthread_mutex_unlock(&shared->lock);
        pthread_join(shared->thread, NULL);
        lock(shared);
        ws_demux_expire(&shared->demux, WS_NEVER, deliver, NULL);
        release_descriptors(shared);
        pthread_mutex_unlock(&shared->lock);
    }
    pthread_mutex_unlock(&endpoints_lock);
}

static void send_copy(void *context, const uint8_t *header, const uint8_t *payload, size_t length) {
    ws_datagrams_queue(((ws_driver *)context)->shared->datagrams, header, payload, length);
}

static void send_lent(void *context, const uint8_t *datagram, size_t length) {
    ws_datagrams_lend(((ws_driver *)context)->shared->datagrams, datagram, length);
}

ws_driver *ws_driver_start(ws_config config, int socket) {
    ws_driver *driver = calloc(1, sizeof *driver);
    if (!driver) return NULL;
    config.send = send_copy;
    config.lend = send_lent;
    config.context = driver;
    driver->binding = (ws_binding){.job = config.job, .epoch = config.epoch};
    driver->engine = ws_engine_new(&config);
    endpoint *shared = driver->shared = driver->engine ? join_endpoint(socket) : NULL;
    if (!shared) {
        int error = driver->engine ? errno : EINVAL;
        if (driver->engine) ws_engine_free(driver->engine);
        free(driver);
        errno = error;
        return NULL;
    }
    ws_time now;
    ws_driver_enter(driver, &now);
    if (!shared->founder) shared->founder = driver;
    ws_demux_bind(&shared->demux, &driver->binding, deliver, driver);
    ws_driver_leave(driver);
    return driver;
}

void ws_driver_stop(ws_driver *driver) {
    endpoint *shared = driver->shared;
    lock(shared);
    bool was_running = !driver->stopped;
    driver->stopped = true;
    if (was_running) {
        ws_engine_close(driver->engine, shared->now);
        ws_demux_unbind(&shared->demux, &driver->binding);
        set_sending(driver, false);
        if (shared->founder == driver) shared->founder = NULL;
        ws_driver **link = &shared->timed;
        while (*link && *link != driver) link = &(*link)->next_timed;
        if (*link) *link = driver->next_timed;
    }
    advance_and_unlock(shared);
    pthread_cond_broadcast(&shared->completed);
    if (was_running) leave_endpoint(shared);
}

void ws_driver_free(ws_driver *driver) {
    ws_driver_stop(driver);
    ws_engine_free(driver->engine);
    pthread_mutex_lock(&endpoints_lock);
    if (!--driver->shared->references) free_endpoint(driver->shared);
    pthread_mutex_unlock(&endpoints_lock);
    free(driver);
}

static bool is_ready(const ws_driver *driver, const ws_outcome *outcome) {
    return outcome ? *outcome != WS_PENDING
                   : ws_engine_is_closed(driver->engine) || driver->stopped;
}

bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time patience) {
    endpoint *shared = driver->shared;
    lock(shared);
    struct timespec deadline = as_timespec(shared->now + patience);
    while (patience && !is_ready(driver, outcome))
        if (pthread_cond_timedwait(&shared->completed, &shared->lock, &deadline)) break;
    bool ready = is_ready(driver, outcome);
    pthread_mutex_unlock(&shared->lock);
    return ready;
}
