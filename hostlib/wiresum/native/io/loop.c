#define _GNU_SOURCE
#include "io/loop.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "io/float_mode.h"
#include "io/monotonic.h"
#include "io/thread.h"
#include "io/wakeups.h"

/* The longest that nobody serves the loop after a caller has left it. */
#define GRACE WS_MILLISECOND
/* Once a call has been left to wait out the grace, so many waits get none. */
#define WAITS_WITHOUT_GRACE 16
/* Sleeping and waking would be much of a small call's time, so its caller polls for this long. With
 * data in flight it does not, since the processor may be needed for that. */
#define POLLING (WS_MILLISECOND / 4)
#define CORES_KNOWN_FOR (100 * WS_MILLISECOND)

struct ws_loop {
    ws_loop_state state;
    ws_wakeups wakeups;
    pthread_t thread;
    /* Whoever wants the lock waits inside the turnstile, so that a busy server cannot starve it. */
    pthread_mutex_t turnstile, lock;
    pthread_mutex_t news_lock;
    pthread_cond_t news;
    bool has_news;     /* For the waiting threads, since the lock was taken. */
    unsigned sleepers; /* Threads that wait while another serves. */
    ws_demux demux;
    ws_task *stray_counter; /* Counts the datagrams that are for nobody, until it is removed. */
    ws_task *due;           /* To be advanced before the lock is released. */
    ws_task *timed;         /* Those with a deadline, so that idle ones cost nothing. */
    ws_time due_at;         /* No deadline is earlier. */
    ws_time advanced_at;
    bool has_caller, stopping;
    ws_time caller_wakes_at; /* 0 unless it sleeps and has not been nudged. */
    unsigned waits_without_grace;
    cpu_set_t cores; /* Those of the engine's thread. */
    ws_time cores_known_until;
    /* Guarded by `loops_lock`. */
    unsigned running, references;
    ws_loop *next;
};

static pthread_mutex_t loops_lock = PTHREAD_MUTEX_INITIALIZER;
static ws_loop *loops; /* Those whose threads run. */

/* A forked child has none of the threads, and may start engines of its own. */
static void forget_loops(void) {
    pthread_mutex_init(&loops_lock, NULL);
    loops = NULL;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_loops);
}

ws_loop_state *ws_loop_lock(ws_loop *loop) {
    pthread_mutex_lock(&loop->turnstile);
    pthread_mutex_lock(&loop->lock);
    pthread_mutex_unlock(&loop->turnstile);
    loop->state.now = ws_monotonic_now();
    return &loop->state;
}

void ws_loop_make_due(ws_loop *loop, ws_task *task) {
    if (task->is_due) return;
    task->is_due = true;
    task->next_due = loop->due;
    loop->due = task;
}

static void advance_due_tasks(ws_loop *loop) {
    if (!loop->due) return;
    loop->advanced_at = loop->state.now;
    for (ws_task *task; (task = loop->due); loop->due = task->next_due) {
        task->is_due = false;
        task->deadline = task->kind->advance(task, &loop->has_news);
        loop->due_at = ws_earlier(loop->due_at, task->deadline);
        if (task->deadline == WS_NEVER || task->is_timed) continue;
        task->is_timed = true;
        task->next_timed = loop->timed;
        loop->timed = task;
    }
    if (loop->state.udp) ws_udp_flush(loop->state.udp);
    if (loop->state.rings) ws_rings_flush(loop->state.rings);
}

/* A timer that fires early does no harm, so here it is only ever moved earlier. */
static void wake_the_server(ws_loop *loop) {
    if (loop->caller_wakes_at && (loop->has_news || loop->due_at < loop->caller_wakes_at)) {
        loop->caller_wakes_at = 0;
        ws_wakeups_nudge(&loop->wakeups);
    }
    if (!loop->has_caller && loop->state.udp && loop->due_at < loop->wakeups.timer_at)
        ws_wakeups_set_timer(&loop->wakeups, loop->due_at);
}

static void wake_the_sleepers(ws_loop *loop) {
    pthread_mutex_lock(&loop->news_lock);
    pthread_mutex_unlock(&loop->news_lock);
    pthread_cond_broadcast(&loop->news);
}

static void unlock(ws_loop *loop) {
    bool must_tell = loop->has_news && loop->sleepers;
    loop->has_news = false;
    pthread_mutex_unlock(&loop->lock);
    if (must_tell) wake_the_sleepers(loop);
}

void ws_loop_unlock(ws_loop *loop) {
    advance_due_tasks(loop);
    wake_the_server(loop);
    unlock(loop);
}

static void sleep_until_news(ws_loop *loop, ws_time time) {
    struct timespec deadline = ws_as_timespec(time);
    loop->sleepers++;
    pthread_mutex_lock(&loop->news_lock);
    pthread_mutex_unlock(&loop->lock);
    pthread_cond_timedwait(&loop->news, &loop->news_lock, &deadline);
    pthread_mutex_unlock(&loop->news_lock);
    ws_loop_lock(loop);
    loop->sleepers--;
}

static void deliver(ws_loop *loop, ws_task *task, const uint8_t *datagram, size_t length,
                    bool is_shared) {
    if (!task) return;
    task->kind->receive(task, datagram, length, is_shared);
    ws_loop_make_due(loop, task);
}

static void route(void *context, const uint8_t *datagram, size_t length, bool is_shared) {
    ws_loop *loop = context;
    ws_binding *binding =
        ws_demux_route(&loop->demux, datagram, length, is_shared, loop->state.now);
    deliver(loop, (ws_task *)binding, datagram, length, is_shared);
}

static void count_stray(void *context, const uint8_t *datagram, size_t length, bool is_shared) {
    ws_loop *loop = context;
    deliver(loop, loop->stray_counter, datagram, length, is_shared);
}

void ws_loop_add(ws_loop *loop, ws_task *task) {
    if (!loop->stray_counter) loop->stray_counter = task;
    ws_demux_bind(&loop->demux, &task->binding, task->kind->receive, task);
    ws_loop_make_due(loop, task);
}

void ws_loop_remove(ws_loop *loop, ws_task *task) {
    ws_demux_unbind(&loop->demux, &task->binding);
    if (loop->stray_counter == task) loop->stray_counter = NULL;
    ws_task **link = &loop->timed;
    while (*link && *link != task) link = &(*link)->next_timed;
    if (*link) *link = task->next_timed;
    loop->has_news = true;
}

/* Makes the tasks due whose time has come, and finds the next deadline. */
static void take_deadlines(ws_loop *loop) {
    loop->due_at = WS_NEVER;
    for (ws_task **link = &loop->timed, *task; (task = *link);) {
        if (task->deadline == WS_NEVER) {
            task->is_timed = false;
            *link = task->next_timed;
            continue;
        }
        if (task->deadline <= loop->state.now)
            ws_loop_make_due(loop, task);
        else
            loop->due_at = ws_earlier(loop->due_at, task->deadline);
        link = &task->next_timed;
    }
}

static void expire_strays(ws_loop *loop) {
    ws_time next = ws_demux_expire(&loop->demux, loop->state.now, count_stray, loop);
    loop->due_at = ws_earlier(loop->due_at, next);
}

static void serve(ws_loop *loop, unsigned causes) {
    if (causes & WS_BY_SOCKET) ws_udp_receive(loop->state.udp, route, loop);
    if (loop->state.rings) {
        ws_rings_stay_awake(loop->state.rings);
        ws_rings_deliver(loop->state.rings, route, loop);
    }
    if (loop->due_at <= loop->state.now) take_deadlines(loop);
    expire_strays(loop);
    advance_due_tasks(loop);
}

static bool may_sleep(ws_loop *loop) {
    return loop->due_at > loop->state.now &&
           (!loop->state.rings || ws_rings_may_sleep(loop->state.rings));
}

static void hand_to_the_thread(ws_loop *loop) {
    ws_wakeups_set_listening(&loop->wakeups, true);
    if (!may_sleep(loop)) loop->due_at = loop->state.now;
}

static bool has_work(ws_loop *loop) {
    take_deadlines(loop);
    expire_strays(loop);
    return loop->timed;
}

static void *run(void *context) {
    ws_loop *loop = context;
    ws_float_mode_reset();
    for (bool stopping = false, sleeps = false; !stopping;) {
        unsigned causes = ws_sleep_as_thread(&loop->wakeups, sleeps);
        ws_loop_lock(loop);
        /* If a caller has come meanwhile, the doorbell is for it. */
        ws_wakeups_clear(&loop->wakeups, loop->has_caller ? causes & WS_BY_TIMER : causes);
        if (!loop->has_caller && !loop->wakeups.thread_listens) {
            if (has_work(loop)) loop->waits_without_grace = WAITS_WITHOUT_GRACE;
            ws_wakeups_set_listening(&loop->wakeups, true);
            causes |= WS_BY_SOCKET;
        }
        if (!loop->has_caller) serve(loop, causes);
        sleeps = loop->has_caller || may_sleep(loop);
        stopping = loop->stopping;
        if (sleeps) wake_the_server(loop);
        unlock(loop);
    }
    return NULL;
}

/* Where the engine's thread has cores of its own, its work must stay on them. */
static bool may_take_over(ws_loop *loop) {
    if (loop->has_caller || loop->stopping) return false;
    if (loop->state.now >= loop->cores_known_until) {
        if (pthread_getaffinity_np(loop->thread, sizeof loop->cores, &loop->cores))
            CPU_ZERO(&loop->cores);
        loop->cores_known_until = loop->state.now + CORES_KNOWN_FOR;
    }
    int core = sched_getcpu();
    return core >= 0 && CPU_ISSET(core, &loop->cores);
}

static unsigned look_for_work(ws_loop *loop, ws_time polls_until, ws_time deadline) {
    ws_time now = loop->state.now;
    if (now < polls_until && !loop->state.senders) {
        bool is_idle = !loop->state.rings || !ws_rings_have_news(loop->state.rings);
        unlock(loop);
        if (is_idle) sched_yield();
        ws_loop_lock(loop);
        return WS_BY_SOCKET;
    }
    ws_time wakes_at = may_sleep(loop) ? ws_earlier(deadline, loop->due_at) : now;
    ws_wakeups wakeups = loop->wakeups;
    loop->caller_wakes_at = wakes_at;
    unlock(loop);
    unsigned causes = ws_sleep_as_caller(&wakeups, wakes_at - now);
    ws_loop_lock(loop);
    loop->caller_wakes_at = 0;
    ws_wakeups_clear(&loop->wakeups, causes);
    return causes;
}

static void give_up(ws_loop *loop) {
    loop->has_caller = false;
    bool is_needed = has_work(loop) || loop->sleepers;
    if (is_needed || loop->waits_without_grace) {
        loop->waits_without_grace -= loop->waits_without_grace > 0;
        hand_to_the_thread(loop);
        return;
    }
    /* Setting the timer is slow, so a run of calls does it only now and then. */
    ws_time now = loop->state.now, timer_at = loop->wakeups.timer_at;
    if (timer_at < now + GRACE / 2 || timer_at > now + GRACE)
        ws_wakeups_set_timer(&loop->wakeups, ws_earlier(loop->due_at, now + GRACE));
}

bool ws_loop_wait(ws_loop *loop, bool (*condition)(const void *), const void *context,
                  ws_time timeout) {
    if (condition(context)) return true;
    ws_time deadline = loop->state.now + timeout, polls_until = loop->advanced_at + POLLING;
    if (timeout && may_take_over(loop)) {
        loop->has_caller = true;
        ws_wakeups_set_listening(&loop->wakeups, false);
        while (!condition(context) && loop->state.now < deadline)
            serve(loop, look_for_work(loop, polls_until, deadline));
        give_up(loop);
        return condition(context);
    }
    if (!loop->has_caller && !loop->stopping && !loop->wakeups.thread_listens) {
        hand_to_the_thread(loop);
        wake_the_server(loop);
    }
    while (!condition(context) && loop->state.now < deadline) sleep_until_news(loop, deadline);
    return condition(context);
}

static void close_transports(ws_loop *loop) {
    ws_udp_free(loop->state.udp);
    ws_rings_free(loop->state.rings);
    ws_wakeups_close(&loop->wakeups);
    loop->state.udp = NULL;
    loop->state.rings = NULL;
}

static void free_loop(ws_loop *loop) {
    close_transports(loop);
    pthread_cond_destroy(&loop->news);
    free(loop);
}

static bool share(ws_loop *loop, const ws_shared_memory *shared) {
    return (loop->state.rings = ws_rings_map(shared)) &&
           ws_wakeups_add_doorbell(&loop->wakeups, shared->doorbells[shared->own_seat]);
}

/* NULL sets errno. */
static ws_loop *start_loop(int socket, const ws_shared_memory *shared) {
    ws_loop *loop = calloc(1, sizeof *loop);
    if (!loop) return NULL;
    loop->turnstile = loop->lock = loop->news_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    loop->due_at = WS_NEVER;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&loop->news, &attributes);
    pthread_condattr_destroy(&attributes);
    bool is_open = ws_wakeups_open(&loop->wakeups, socket) && (!shared || share(loop, shared)) &&
                   (loop->state.udp = ws_udp_new(socket));
    int error = is_open ? ws_start_thread(&loop->thread, "wiresum-engine", run, loop) : errno;
    if (!error) return loop;
    free_loop(loop);
    errno = error;
    return NULL;
}

ws_loop *ws_loop_join(int socket, const ws_shared_memory *shared) {
    pthread_mutex_lock(&loops_lock);
    ws_loop **link = &loops;
    while (*link && (*link)->wakeups.socket != socket) link = &(*link)->next;
    ws_loop *loop = *link ? *link : (*link = start_loop(socket, shared));
    if (loop && shared && !loop->state.rings) {
        errno = EINVAL;
        loop = NULL;
    }
    if (loop) {
        loop->running++;
        loop->references++;
    }
    pthread_mutex_unlock(&loops_lock);
    return loop;
}

/* Python may not collect a closed engine for a long time, so the descriptors go now. */
static void stop(ws_loop *loop) {
    ws_loop_lock(loop);
    /* A caller may still be inside, but what it waited for has ended with its task. */
    while (loop->has_caller) sleep_until_news(loop, loop->state.now + GRACE);
    loop->stopping = true;
    loop->due_at = loop->state.now;
    ws_loop_unlock(loop);
    pthread_join(loop->thread, NULL);
    ws_loop_lock(loop);
    ws_demux_expire(&loop->demux, WS_NEVER, count_stray, loop);
    close_transports(loop);
    ws_loop_unlock(loop);
}

void ws_loop_leave(ws_loop *loop) {
    pthread_mutex_lock(&loops_lock);
    if (!--loop->running) {
        ws_loop **link = &loops;
        while (*link != loop) link = &(*link)->next;
        *link = loop->next;
        stop(loop);
    }
    pthread_mutex_unlock(&loops_lock);
}

void ws_loop_release(ws_loop *loop) {
    pthread_mutex_lock(&loops_lock);
    if (!--loop->references) free_loop(loop);
    pthread_mutex_unlock(&loops_lock);
}
