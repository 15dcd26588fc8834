/* Starts with MPI_Init, and ends with MPI_Finalize. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "group.h"
#include "report.h"
#include "take.h"
#include "world.h"

enum { DEFAULT_TIMEOUT = 300, LONGEST_TIMEOUT = 1000000000, ROLL_CALL_SECONDS = 60 };

/* The helper and the program's children have no use for it, and may have another MPI. */
static void leave_ld_preload(void) {
    Dl_info own;
    const char *listed = getenv("LD_PRELOAD");
    if (!listed || !dladdr((void *)leave_ld_preload, &own)) return;
    char names[strlen(listed) + 1], kept[strlen(listed) + 2], *rest = strcpy(names, listed);
    char *end = stpcpy(kept, "");
    for (char *name; (name = strsep(&rest, ": "));)
        if (*name && strcmp(name, own.dli_fname)) end += sprintf(end, ":%s", name);
    *kept ? setenv("LD_PRELOAD", kept + 1, true) : unsetenv("LD_PRELOAD");
}

static bool choose(const char *variable, const char *usual, const char *other) {
    const char *value = getenv(variable);
    if (!value || !*value || !strcmp(value, usual)) return false;
    if (!strcmp(value, other)) return true;
    ws_abort("%s must be %s or %s, not '%.40s'", variable, usual, other, value);
}

static double read_timeout(double usual) {
    char *value = getenv("WIRESUM_MPI_TIMEOUT"), *end;
    if (!value || !*value) return usual;
    long seconds = strtol(value, &end, 10);
    if (!*end && seconds > 0 && seconds <= LONGEST_TIMEOUT) return seconds;
    ws_abort("WIRESUM_MPI_TIMEOUT must be a whole number of seconds from 1 to %d, not '%.40s'",
             LONGEST_TIMEOUT, value);
}

/* The loader only warns of a library that a machine lacks. A rank without it would take our later
 * calls for the program's, but no blocking call can match this one. */
static void call_the_roll(void) {
    double seconds = read_timeout(ROLL_CALL_SECONDS);
    MPI_Request request;
    REAL(Ibarrier)(MPI_COMM_WORLD, &request);
    if (ws_await(&request, seconds)) return;
    ws_abort("some rank has not loaded the library after %.0f s: every rank needs LD_PRELOAD, and "
             "every machine the file that it names",
             seconds);
}

/* Returns whether there are several. */
static bool find_hosts(void) {
    MPI_Comm host;
    int first = ws_world.rank;
    REAL(Comm_split_type)(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    REAL(Bcast)(&first, 1, MPI_INT, 0, host);
    REAL(Comm_free)(&host);
    ws_world.hosts = ws_allocate(ws_world.size, sizeof(int));
    REAL(Allgather)(&first, 1, MPI_INT, ws_world.hosts, 1, MPI_INT, MPI_COMM_WORLD);
    for (int rank = 0; rank < ws_world.size; rank++)
        if (ws_world.hosts[rank]) return true;
    return false;
}

/* MPI_Finalize deletes the attributes of MPI_COMM_SELF before anything else, and the oldest last.
 */
static int finish(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    ws_world.is_active = false;
    MPI_Request request;
    REAL(Ibarrier)(MPI_COMM_WORLD, &request); /* Closing does not keep MPI's messages moving. */
    ws_await(&request, INFINITY);
    if (ws_world.settings.reports) ws_report_print();
    ws_groups_close();
    wiresum_close(ws_world.job);
    free(ws_world.hosts);
    return REAL(Comm_free)(&ws_world.loopback);
}

static void start(void) {
    REAL(Comm_rank)(MPI_COMM_WORLD, &ws_world.rank);
    REAL(Comm_size)(MPI_COMM_WORLD, &ws_world.size);
    ws_settings *settings = &ws_world.settings;
    settings->carries_all = choose("WIRESUM_MPI_CARRY", "faster", "all");
    settings->reports = choose("WIRESUM_MPI_REPORT", "0", "1");
    settings->timeout = read_timeout(DEFAULT_TIMEOUT);
    call_the_roll();
    REAL(Bcast)(settings, sizeof *settings, MPI_BYTE, 0, MPI_COMM_WORLD);
    bool has_several_hosts = find_hosts();
    REAL(Comm_dup)(MPI_COMM_SELF, &ws_world.loopback);
    REAL(Comm_set_errhandler)(ws_world.loopback, MPI_ERRORS_ARE_FATAL);
    REAL(Comm_set_attr)(MPI_COMM_SELF, ws_new_attribute(finish), NULL);
    if (has_several_hosts || (settings->carries_all && ws_world.size > 1)) {
        ws_world_join();
        ws_take_prepare_world();
    }
    ws_world.is_active = ws_world.job || settings->reports;
}

#define INITIALIZER(name, parameters, arguments)                                                   \
    REPLACE(name, UNPACK parameters) {                                                             \
        ws_check_mpi();                                                                            \
        leave_ld_preload();                                                                        \
        int error = REAL(name) arguments;                                                          \
        if (!error) start();                                                                       \
        return error;                                                                              \
    }

/* clang-format off */
INITIALIZER(Init, (int *argc, char ***argv), (argc, argv))
INITIALIZER(Init_thread, (int *argc, char ***argv, int wanted, int *given),
            (argc, argv, wanted, given))
