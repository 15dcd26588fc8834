/* Starts the thread of an engine or of a switch. The file that includes this needs _GNU_SOURCE. */
#pragma once

#include <pthread.h>
#include <signal.h>

/* The thread blocks every signal, so that Ctrl-C reaches the program's own threads. Returns 0 or an
 * errno. */
static inline int ws_start_thread(pthread_t *thread, const char *name, void *(*run)(void *),
                                  void *argument) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error) pthread_setname_np(*thread, name);
    return error;
}
