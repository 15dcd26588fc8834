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

struct ws_driver {
    ws_engine *engine;
    ws_datagrams *datagrams;
    int socket, timer;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t completed;
    uint64_t completions;
    ws_time now, timer_at;
    fenv_t callers_environment;
    bool stopping;
};

static ws_time monotonic_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * WS_SECOND + time.tv_nsec;
}

static struct timespec as_timespec(ws_time time) {
    return (struct timespec){time / WS_SECOND, time % WS_SECOND};
}

/* A timer that fires early does no harm, so it is only ever moved earlier. */
static void wake_by(ws_driver *driver, ws_time time) {
    if (time >= driver->timer_at) return;
    driver->timer_at = time;
    struct itimerspec setting = {.it_value = as_timespec(time)};
    timerfd_settime(driver->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void lock(ws_driver *driver) {
    pthread_mutex_lock(&driver->lock);
    driver->now = monotonic_now();
}

static void advance_and_unlock(ws_driver *driver) {
    if (!driver->stopping) {
        wake_by(driver, ws_engine_advance(driver->engine, driver->now));
        ws_datagrams_flush(driver->datagrams);
    }
    uint64_t completions = ws_engine_completions(driver->engine);
    bool changed = completions != driver->completions;
    driver->completions = completions;
    pthread_mutex_unlock(&driver->lock);
    if (changed) pthread_cond_broadcast(&driver->completed);
}

/* A program may flush subnormal numbers to zero, which must not change a result's bits. */
ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now) {
    lock(driver);
    fegetenv(&driver->callers_environment);
    fesetenv(FE_DFL_ENV);
    *now = driver->now;
    return driver->engine;
}

void ws_driver_leave(ws_driver *driver) {
    fenv_t callers_environment = driver->callers_environment;
    advance_and_unlock(driver);
    fesetenv(&callers_environment);
}

static void receive(void *context, const uint8_t *datagram, size_t length) {
    ws_driver *driver = context;
    ws_engine_receive(driver->engine, datagram, length, driver->now);
}

static void *run(void *context) {
    ws_driver *driver = context;
    fesetenv(FE_DFL_ENV);
    pthread_setname_np(pthread_self(), "wiresum-engine");
    for (bool stopping = false; !stopping;) {
        struct pollfd sources[] = {{driver->socket, POLLIN, 0}, {driver->timer, POLLIN, 0}};
        poll(sources, 2, -1);
        int reads = sources[0].revents ? ws_datagrams_read(driver->datagrams) : 0;
        lock(driver);
        uint64_t expirations;
        if (sources[1].revents && read(driver->timer, &expirations, sizeof expirations) > 0)
            driver->timer_at = WS_NEVER;
        ws_datagrams_deliver(driver->datagrams, reads, receive, driver);
        stopping = driver->stopping;
        advance_and_unlock(driver);
    }
    return NULL;
}

/* The thread blocks every signal, so that Ctrl-C reaches the program's own threads. */
static int start_thread(ws_driver *driver) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&driver->thread, NULL, run, driver);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

ws_driver *ws_driver_start(ws_config config, int socket) {
    ws_driver *driver = calloc(1, sizeof *driver);
    if (!driver) return NULL;
    driver->socket = socket;
    driver->timer_at = WS_NEVER;
    driver->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    int error = driver->timer < 0 ? errno : 0;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&driver->completed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&driver->lock, NULL);

    config.send = ws_datagrams_queue;
    config.lend = ws_datagrams_lend;
    config.context = driver->datagrams = ws_datagrams_new(socket);
    driver->engine = ws_engine_new(&config);
    if (!error)
        error = !driver->datagrams ? ENOMEM : !driver->engine ? EINVAL : start_thread(driver);
    if (!error) return driver;
    driver->stopping = true;
    ws_driver_free(driver);
    errno = error;
    return NULL;
}

static void release_descriptors(ws_driver *driver) {
    ws_datagrams_free(driver->datagrams);
    if (driver->timer >= 0) close(driver->timer);
    driver->datagrams = NULL;
    driver->timer = -1;
}

void ws_driver_stop(ws_driver *driver) {
    lock(driver);
    bool was_running = !driver->stopping;
    driver->stopping = true;
    if (was_running) wake_by(driver, driver->now);
    if (driver->engine) ws_engine_close(driver->engine, driver->now);
    pthread_mutex_unlock(&driver->lock);
    pthread_cond_broadcast(&driver->completed);
    if (!was_running) return;
    pthread_join(driver->thread, NULL);
    /* Python may not collect a closed engine for a long time. */
    lock(driver);
    release_descriptors(driver);
    pthread_mutex_unlock(&driver->lock);
}

void ws_driver_free(ws_driver *driver) {
    ws_driver_stop(driver);
    if (driver->engine) ws_engine_free(driver->engine);
    release_descriptors(driver);
    pthread_cond_destroy(&driver->completed);
    pthread_mutex_destroy(&driver->lock);
    free(driver);
}

static bool is_ready(const ws_driver *driver, const ws_outcome *outcome) {
    return outcome ? *outcome != WS_PENDING
                   : ws_engine_is_closed(driver->engine) || driver->stopping;
}

bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time patience) {
    lock(driver);
    struct timespec deadline = as_timespec(driver->now + patience);
    while (patience && !is_ready(driver, outcome))
        if (pthread_cond_timedwait(&driver->completed, &driver->lock, &deadline)) break;
    bool ready = is_ready(driver, outcome);
    pthread_mutex_unlock(&driver->lock);
    return ready;
}
