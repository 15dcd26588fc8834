#define _GNU_SOURCE
#include "io/driver.h"

#include <errno.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "io/udp.h"

/* One socket, its thread, and what its drivers share. Its lock guards their engines too. */
typedef struct event_loop {
    int socket, timer;
    ws_udp *udp;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t completed;
    ws_time now, timer_at;
    ws_demux demux;
    ws_driver *stray_counter; /* Counts the datagrams that are for nobody, until it stops. */
    ws_driver *due;           /* To be advanced before the lock is released. */
    ws_driver *timed;         /* Those with a deadline, so that idle ones cost nothing. */
    unsigned senders;         /* Those with packets in flight. */
    bool stopping;
    /* Guarded by `loops_lock`. */
    unsigned running, references;
    struct event_loop *next;
} event_loop;

struct ws_driver {
    ws_binding binding; /* First, so that a binding's address is its driver's. */
    event_loop *loop;
    ws_engine *engine;
    ws_transport transport;
    unsigned blocks;
    ws_driver *next_due, *next_timed;
    bool is_due, is_timed, is_sending, stopped;
    ws_time deadline;
    uint64_t completions;
    fenv_t callers_environment;
};

static pthread_mutex_t loops_lock = PTHREAD_MUTEX_INITIALIZER;
static event_loop *loops; /* Those whose threads run. */

/* A forked child has none of the threads, and may start engines of its own. */
static void forget_loops(void) {
    pthread_mutex_init(&loops_lock, NULL);
    loops = NULL;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_loops);
}

static struct timespec as_timespec(ws_time time) {
    return (struct timespec){time / WS_SECOND, time % WS_SECOND};
}

/* A timer that fires early does no harm, so it is only ever moved earlier. */
static void wake_by(event_loop *loop, ws_time time) {
    if (time >= loop->timer_at) return;
    loop->timer_at = time;
    struct itimerspec setting = {.it_value = as_timespec(time)};
    timerfd_settime(loop->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void lock(event_loop *loop) {
    pthread_mutex_lock(&loop->lock);
    loop->now = ws_monotonic_now();
}

static void make_due(ws_driver *driver) {
    if (driver->is_due) return;
    driver->is_due = true;
    driver->next_due = driver->loop->due;
    driver->loop->due = driver;
}

static void set_sending(ws_driver *driver, bool is_sending) {
    driver->loop->senders += is_sending - driver->is_sending;
    driver->is_sending = is_sending;
}

/* Each sender has a fixed part of the buffers, so one that is stuck cannot hold up the others. */
static void advance(ws_driver *driver) {
    event_loop *loop = driver->loop;
    ws_udp_update(loop->udp, &driver->transport, driver->blocks,
                  loop->senders + !driver->is_sending);
    driver->deadline = ws_engine_advance(driver->engine, loop->now);
    set_sending(driver, ws_engine_is_sending(driver->engine));
    wake_by(loop, driver->deadline);
    if (driver->deadline == WS_NEVER || driver->is_timed) return;
    driver->is_timed = true;
    driver->next_timed = loop->timed;
    loop->timed = driver;
}

static void advance_and_unlock(event_loop *loop) {
    bool changed = false;
    for (ws_driver *driver; (driver = loop->due); loop->due = driver->next_due) {
        driver->is_due = false;
        if (!driver->stopped) advance(driver);
        uint64_t completions = ws_engine_completions(driver->engine);
        changed |= completions != driver->completions;
        driver->completions = completions;
    }
    if (loop->udp) ws_udp_flush(loop->udp);
    pthread_mutex_unlock(&loop->lock);
    if (changed) pthread_cond_broadcast(&loop->completed);
}

/* A program may flush subnormal numbers to zero, which must not change a result's bits. */
ws_engine *ws_driver_enter(ws_driver *driver, ws_time *now) {
    lock(driver->loop);
    fegetenv(&driver->callers_environment);
    fesetenv(FE_DFL_ENV);
    *now = driver->loop->now;
    return driver->engine;
}

void ws_driver_leave(ws_driver *driver) {
    fenv_t callers_environment = driver->callers_environment;
    make_due(driver);
    advance_and_unlock(driver->loop);
    fesetenv(&callers_environment);
}

static void deliver(void *context, const uint8_t *datagram, size_t length) {
    ws_driver *driver = context;
    if (!driver) return;
    ws_engine_receive(driver->engine, datagram, length, driver->loop->now);
    make_due(driver);
}

static void route(void *context, const uint8_t *datagram, size_t length) {
    event_loop *loop = context;
    ws_binding *binding = ws_demux_route(&loop->demux, datagram, length, loop->now);
    deliver(binding, datagram, length);
}

static void take_deadlines(event_loop *loop) {
    ws_time next = WS_NEVER;
    for (ws_driver **link = &loop->timed, *driver; (driver = *link);) {
        if (driver->deadline == WS_NEVER) {
            driver->is_timed = false;
            *link = driver->next_timed;
            continue;
        }
        if (driver->deadline <= loop->now)
            make_due(driver);
        else
            next = ws_earlier(next, driver->deadline);
        link = &driver->next_timed;
    }
    loop->timer_at = WS_NEVER;
    wake_by(loop, next);
}

static void *run(void *context) {
    event_loop *loop = context;
    fesetenv(FE_DFL_ENV);
    for (bool stopping = false; !stopping;) {
        struct pollfd sources[] = {{loop->socket, POLLIN, 0}, {loop->timer, POLLIN, 0}};
        poll(sources, 2, -1);
        int reads = sources[0].revents ? ws_udp_read(loop->udp) : 0;
        lock(loop);
        uint64_t expirations;
        if (sources[1].revents && read(loop->timer, &expirations, sizeof expirations) > 0)
            take_deadlines(loop);
        ws_udp_deliver(loop->udp, reads, route, loop);
        wake_by(loop, ws_demux_expire(&loop->demux, loop->now, deliver, loop->stray_counter));
        stopping = loop->stopping;
        advance_and_unlock(loop);
    }
    return NULL;
}

/* The thread blocks every signal, so that Ctrl-C reaches the program's own threads. */
static int start_thread(event_loop *loop) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&loop->thread, NULL, run, loop);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error) pthread_setname_np(loop->thread, "wiresum-engine");
    return error;
}

static void release_descriptors(event_loop *loop) {
    ws_udp_free(loop->udp);
    if (loop->timer >= 0) close(loop->timer);
    loop->udp = NULL;
    loop->timer = -1;
}

static void free_loop(event_loop *loop) {
    release_descriptors(loop);
    pthread_cond_destroy(&loop->completed);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

/* NULL sets errno. */
static event_loop *start_loop(int socket) {
    event_loop *loop = calloc(1, sizeof *loop);
    if (!loop) return NULL;
    loop->socket = socket;
    loop->timer_at = WS_NEVER;
    loop->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    int error = loop->timer < 0 ? errno : 0;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&loop->completed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&loop->lock, NULL);
    loop->udp = ws_udp_new(socket);
    if (!error) error = loop->udp ? start_thread(loop) : ENOMEM;
    if (!error) return loop;
    free_loop(loop);
    errno = error;
    return NULL;
}

static event_loop *join_loop(int socket) {
    pthread_mutex_lock(&loops_lock);
    event_loop **link = &loops;
    while (*link && (*link)->socket != socket) link = &(*link)->next;
    event_loop *loop = *link ? *link : (*link = start_loop(socket));
    if (loop) {
        loop->running++;
        loop->references++;
    }
    pthread_mutex_unlock(&loops_lock);
    return loop;
}

/* The last to leave ends the thread. Python may not collect a closed engine for a long time, so the
 * descriptors go now. */
static void leave_loop(event_loop *loop) {
    pthread_mutex_lock(&loops_lock);
    if (!--loop->running) {
        event_loop **link = &loops;
        while (*link != loop) link = &(*link)->next;
        *link = loop->next;
        lock(loop);
        loop->stopping = true;
        wake_by(loop, loop->now);
        pthread_mutex_unlock(&loop->lock);
        pthread_join(loop->thread, NULL);
        lock(loop);
        ws_demux_expire(&loop->demux, WS_NEVER, deliver, NULL);
        release_descriptors(loop);
        pthread_mutex_unlock(&loop->lock);
    }
    pthread_mutex_unlock(&loops_lock);
}

ws_driver *ws_driver_start(const ws_config *config, ws_congestion_rule rule, int socket) {
    ws_driver *driver = calloc(1, sizeof *driver);
    if (!driver) return NULL;
    driver->blocks = config->blocks;
    driver->binding = (ws_binding){.job = config->job, .epoch = config->epoch};
    driver->engine = ws_engine_new(config, rule, &driver->transport);
    event_loop *loop = driver->loop = driver->engine ? join_loop(socket) : NULL;
    if (!loop) {
        int error = driver->engine ? errno : EINVAL;
        if (driver->engine) ws_engine_free(driver->engine);
        free(driver);
        errno = error;
        return NULL;
    }
    ws_time now;
    ws_driver_enter(driver, &now);
    driver->transport = ws_udp_transport(loop->udp);
    if (!loop->stray_counter) loop->stray_counter = driver;
    ws_demux_bind(&loop->demux, &driver->binding, deliver, driver);
    ws_driver_leave(driver);
    return driver;
}

void ws_driver_stop(ws_driver *driver) {
    event_loop *loop = driver->loop;
    lock(loop);
    bool was_running = !driver->stopped;
    driver->stopped = true;
    if (was_running) {
        ws_engine_close(driver->engine, false, loop->now);
        ws_demux_unbind(&loop->demux, &driver->binding);
        set_sending(driver, false);
        if (loop->stray_counter == driver) loop->stray_counter = NULL;
        ws_driver **link = &loop->timed;
        while (*link && *link != driver) link = &(*link)->next_timed;
        if (*link) *link = driver->next_timed;
    }
    advance_and_unlock(loop);
    pthread_cond_broadcast(&loop->completed);
    if (was_running) leave_loop(loop);
}

void ws_driver_free(ws_driver *driver) {
    ws_driver_stop(driver);
    ws_engine_free(driver->engine);
    pthread_mutex_lock(&loops_lock);
    if (!--driver->loop->references) free_loop(driver->loop);
    pthread_mutex_unlock(&loops_lock);
    free(driver);
}

static bool is_ready(const ws_driver *driver, const ws_outcome *outcome) {
    return outcome ? *outcome != WS_PENDING
                   : ws_engine_is_closed(driver->engine) || driver->stopped;
}

bool ws_driver_wait(ws_driver *driver, const ws_outcome *outcome, ws_time timeout) {
    event_loop *loop = driver->loop;
    lock(loop);
    struct timespec deadline = as_timespec(loop->now + timeout);
    while (timeout && !is_ready(driver, outcome))
        if (pthread_cond_timedwait(&loop->completed, &loop->lock, &deadline)) break;
    bool ready = is_ready(driver, outcome);
    pthread_mutex_unlock(&loop->lock);
    return ready;
}
