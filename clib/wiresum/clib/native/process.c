#include "process.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "error.h"

/* The build defines PYTHON_NAME, such as "python3.11" or a whole path. */
#define INSTALLED_AT "/" PYTHON_NAME "/site-packages/wiresum/clib/lib/"
#ifndef HELPER_MODULE
#define HELPER_MODULE "wiresum.clib.helper"
#endif
#define PROTOCOL "2" /* As in helper.py. */
#define ADVICE "WIRESUM_PYTHON can name the Python in which wiresum is installed"

enum { EXIT_MILLISECONDS = 10000, EXPLAIN_MILLISECONDS = 1000 };

struct ws_process {
    pid_t pid, parent;
    atomic_int users;
    pthread_mutex_t lock;
    bool has_ended;
    int status; /* Stays 0 if the program reaped it first. */
    char python[PATH_MAX];
};

/* That of the environment in which this library is installed, or else the one on the PATH. */
static void find_python(char python[PATH_MAX]) {
    const char *chosen = getenv("WIRESUM_PYTHON");
    Dl_info library;
    char path[PATH_MAX], *end;
    if (chosen && *chosen) {
        snprintf(python, PATH_MAX, "%s", chosen);
        return;
    }
    if (dladdr((void *)find_python, &library) && realpath(library.dli_fname, path) &&
        (end = strstr(path, INSTALLED_AT)) && (end = memrchr(path, '/', end - path))) {
        snprintf(python, PATH_MAX, "%.*s/bin/" PYTHON_NAME, (int)(end - path), path);
        if (access(python, X_OK) == 0) return;
    }
    strcpy(python, PYTHON_NAME);
}

/* Returns an errno. */
static int spawn(ws_process *process, size_t options, int socket) {
    char count[sizeof "18446744073709551615"];
    snprintf(count, sizeof count, "%zu", options);
    char *command[] = {process->python, "-P", "-m", HELPER_MODULE, PROTOCOL, count, NULL};

    /* A signal to the whole process group is for the program, which may go on to make calls. */
    sigset_t signals;
    sigfillset(&signals);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (!error)
        error = posix_spawnp(&process->pid, command[0], &actions, &attributes, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

ws_process *ws_process_start(size_t options, int socket) {
    ws_process *process = malloc(sizeof *process);
    if (!process) {
        ws_fail(WIRESUM_ERROR, "out of memory");
        return NULL;
    }
    *process = (ws_process){.parent = getpid(), .users = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    find_python(process->python);
    if (!(errno = spawn(process, options, socket))) return process;
    ws_fail(WIRESUM_ERROR, "cannot start the helper process with %s: %m; " ADVICE, process->python);
    free(process);
    return NULL;
}

/* With the lock held. Once it has been reaped, its id may be that of another process. */
static bool is_running(ws_process *process) {
    if (!process->has_ended) process->has_ended = waitpid(process->pid, &process->status, WNOHANG);
    return !process->has_ended;
}

static bool await_end(ws_process *process, int milliseconds) {
    pthread_mutex_lock(&process->lock);
    while (is_running(process) && milliseconds--) usleep(1000);
    bool has_ended = process->has_ended;
    pthread_mutex_unlock(&process->lock);
    return has_ended;
}

void ws_process_kill(ws_process *process) {
    pthread_mutex_lock(&process->lock);
    if (is_running(process)) kill(process->pid, SIGKILL);
    pthread_mutex_unlock(&process->lock);
}

ws_process *ws_process_share(ws_process *process) {
    process->users++;
    return process;
}

void ws_process_release(ws_process *process) {
    if (--process->users) return;
    if (!await_end(process, EXIT_MILLISECONDS)) {
        ws_process_kill(process);
        await_end(process, EXIT_MILLISECONDS);
    }
    free(process);
}

bool ws_process_is_ours(const ws_process *process) { return process->parent == getpid(); }

wiresum_status ws_process_explain(ws_process *process) {
    int status = await_end(process, EXPLAIN_MILLISECONDS) ? process->status : 0;
    if (WIFSIGNALED(status))
        return ws_fail(WIRESUM_ERROR, "the helper process %d was killed by signal %d", process->pid,
                       WTERMSIG(status));
    return ws_fail(WIRESUM_ERROR,
                   "the helper process %d, run by %s, has ended, and may have said why on "
                   "standard error; " ADVICE,
                   process->pid, process->python);
}
