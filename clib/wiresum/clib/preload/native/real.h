/* The program's own MPI. This library is not linked with it, and finds each symbol on first use,
 * so a process without MPI that inherits LD_PRELOAD loads nothing more. */
#pragma once

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* These end the process if there is no such symbol. */
void *ws_find_function(const char *name);
void *ws_find_object(const char *name);
/* Ends the process if its MPI is not of the kind that this library was built for. */
void ws_check_mpi(void);
/* Prints a line on standard error. */
__attribute__((format(printf, 1, 2))) void ws_say(const char *format, ...);
/* Says why, and ends all the program's ranks. */
#define ws_abort(...) (ws_say(__VA_ARGS__), ws_end_program())
_Noreturn void ws_end_program(void);
/* Zeroed memory, or the end of the program. */
void *ws_allocate(size_t count, size_t size);
/* Waits without spinning, which would starve the helpers. False once `seconds` have passed. */
bool ws_await(MPI_Request *request, double seconds);

#define FOUND_ONCE(search)                                                                         \
    ({                                                                                             \
        static void *_Atomic kept;                                                                 \
        void *found = kept;                                                                        \
        if (!found) kept = found = search;                                                         \
        found;                                                                                     \
    })

#define REAL(name) ((__typeof__(PMPI_##name) *)FOUND_ONCE(ws_find_function("PMPI_" #name)))

#ifdef OPEN_MPI /* Its handles, such as MPI_INT, are the addresses of objects. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, object) ((type)FOUND_ONCE(ws_find_object(#object)))
#endif

/* Begins the definition of an MPI function. It gets the profiling name too, which is what the
 * Fortran bindings call once they have converted their arguments. So they need no wrappers. */
#define REPLACE(name, ...)                                                                         \
    int PMPI_##name(__VA_ARGS__) __attribute__((alias("MPI_" #name)));                             \
    int MPI_##name(__VA_ARGS__)

#define UNPACK(...) __VA_ARGS__
