#define _GNU_SOURCE
#include "io/wakeups.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "io/monotonic.h"

/* A socket's errors cannot be masked, but with EPOLLONESHOT at most one is reported. */
static bool watch(const ws_wakeups *wakeups, int operation, int source, unsigned cause) {
    bool is_wanted = wakeups->thread_listens || cause == WS_BY_TIMER;
    struct epoll_event event = {is_wanted ? EPOLLIN : EPOLLONESHOT, {.u32 = cause}};
    return !epoll_ctl(wakeups->epoll, operation, source, &event);
}

bool ws_wakeups_open(ws_wakeups *wakeups, int socket) {
    *wakeups = (ws_wakeups){socket, -1, -1, -1, -1, WS_NEVER, true};
    return (wakeups->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) >= 0 &&
           (wakeups->nudge = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) >= 0 &&
           (wakeups->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
           watch(wakeups, EPOLL_CTL_ADD, socket, WS_BY_SOCKET) &&
           watch(wakeups, EPOLL_CTL_ADD, wakeups->timer, WS_BY_TIMER);
}

bool ws_wakeups_add_doorbell(ws_wakeups *wakeups, int doorbell) {
    if (!watch(wakeups, EPOLL_CTL_ADD, doorbell, WS_BY_DOORBELL)) return false;
    wakeups->doorbell = doorbell;
    return true;
}

void ws_wakeups_close(ws_wakeups *wakeups) {
    if (wakeups->timer >= 0) close(wakeups->timer);
    if (wakeups->nudge >= 0) close(wakeups->nudge);
    if (wakeups->epoll >= 0) close(wakeups->epoll);
    wakeups->timer = wakeups->nudge = wakeups->epoll = -1;
}

void ws_wakeups_set_listening(ws_wakeups *wakeups, bool thread_listens) {
    if (thread_listens == wakeups->thread_listens) return;
    wakeups->thread_listens = thread_listens;
    watch(wakeups, EPOLL_CTL_MOD, wakeups->socket, WS_BY_SOCKET);
    if (wakeups->doorbell >= 0) watch(wakeups, EPOLL_CTL_MOD, wakeups->doorbell, WS_BY_DOORBELL);
}

void ws_wakeups_set_timer(ws_wakeups *wakeups, ws_time time) {
    wakeups->timer_at = time;
    struct itimerspec setting = {.it_value = ws_as_timespec(time)};
    timerfd_settime(wakeups->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

void ws_wakeups_nudge(const ws_wakeups *wakeups) { eventfd_write(wakeups->nudge, 1); }

unsigned ws_sleep_as_thread(const ws_wakeups *wakeups, bool blocks) {
    struct epoll_event events[3];
    unsigned causes = 0;
    for (int count = epoll_wait(wakeups->epoll, events, 3, blocks ? -1 : 0); count > 0;)
        causes |= events[--count].data.u32;
    return causes;
}

unsigned ws_sleep_as_caller(const ws_wakeups *wakeups, ws_time timeout) {
    struct pollfd sources[] = {
        {wakeups->socket, POLLIN, 0}, {wakeups->doorbell, POLLIN, 0}, {wakeups->nudge, POLLIN, 0}};
    struct timespec limit = ws_as_timespec(timeout);
    ppoll(sources, 3, &limit, NULL);
    return (sources[0].revents ? WS_BY_SOCKET : 0) | (sources[1].revents ? WS_BY_DOORBELL : 0) |
           (sources[2].revents ? WS_BY_NUDGE : 0);
}

void ws_wakeups_clear(ws_wakeups *wakeups, unsigned causes) {
    eventfd_t count;
    if (causes & WS_BY_DOORBELL) eventfd_read(wakeups->doorbell, &count);
    if (causes & WS_BY_NUDGE) eventfd_read(wakeups->nudge, &count);
    /* The read fails if the timer has been set again since it fired. */
    if (causes & WS_BY_TIMER && read(wakeups->timer, &count, sizeof count) > 0)
        wakeups->timer_at = WS_NEVER;
}
