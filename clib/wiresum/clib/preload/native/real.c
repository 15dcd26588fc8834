#include "real.h"

#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "error.h"

#ifdef OPEN_MPI
static const bool IS_FOR_OPEN_MPI = true;
#else
static const bool IS_FOR_OPEN_MPI = false;
#endif

enum { PAUSE_MICROSECONDS = 500 };

/* Interpreters load MPI privately, out of the reach of RTLD_NEXT. */
static void *find_in_any_library(const char *name) {
    struct link_map *library, *own;
    Dl_info unused;
    if (!dladdr1((void *)find_in_any_library, &unused, (void **)&own, RTLD_DL_LINKMAP)) return NULL;
    for (library = own->l_next; library; library = library->l_next) {
        void *handle = dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!handle) continue;
        void *symbol = dlsym(handle, name);
        dlclose(handle);
        if (symbol) return symbol;
    }
    return NULL;
}

static void *look_for(void *scope, const char *name) {
    void *symbol = dlsym(scope, name);
    return symbol ? symbol : find_in_any_library(name);
}

static void *find(void *scope, const char *name) {
    void *symbol = look_for(scope, name);
    if (symbol) return symbol;
    ws_say("this program's MPI has no %s, so it cannot take the library in LD_PRELOAD", name);
    exit(EXIT_FAILURE);
}

void *ws_find_function(const char *name) { return find(RTLD_NEXT, name); }

/* The program may hold the copy that counts. */
void *ws_find_object(const char *name) { return find(RTLD_DEFAULT, name); }

void ws_check_mpi(void) {
    if (IS_FOR_OPEN_MPI == (look_for(RTLD_DEFAULT, "ompi_mpi_comm_world") != NULL)) return;
    ws_say("the library in LD_PRELOAD is for %s, which this program does not use: give "
           "`wiresum config --mpi-library` the program's own mpicc in MPICC",
           IS_FOR_OPEN_MPI ? "Open MPI" : "MPICH");
    exit(EXIT_FAILURE);
}

void ws_say(const char *format, ...) {
    char line[2 * WS_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "wiresum: %s\n", line);
}

void ws_end_program(void) {
    usleep(100000); /* A launcher drops the output that it has not read by the abort. */
    REAL(Abort)(MPI_COMM_WORLD, EXIT_FAILURE);
    _exit(EXIT_FAILURE);
}

void *ws_allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) ws_abort("out of memory");
    return memory;
}

bool ws_await(MPI_Request *request, double seconds) {
    double deadline = REAL(Wtime)() + seconds;
    for (int is_done;; usleep(PAUSE_MICROSECONDS)) {
        REAL(Test)(request, &is_done, MPI_STATUS_IGNORE);
        if (is_done || REAL(Wtime)() > deadline) return is_done;
    }
}
