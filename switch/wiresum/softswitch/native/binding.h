/* What the Python types of the extension `wiresum.softswitch._switch` share. */
#ifndef WIRESUM_BINDING_H
#define WIRESUM_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>

#include "datapath.h"

/* `_switch.Core`. Whoever uses `datapath` owns a reference to this object and holds `lock`.
 * Never wait for the GIL while holding `lock`. */
typedef struct {
    PyObject_HEAD
    Datapath *datapath;
    pthread_mutex_t lock;
    const Program *program;
    void *library; /* holds the program's code */
} CoreObject;

extern PyTypeObject CoreType;

/* Adds the types for ports and I/O to the module. Returns 0, or -1 with an exception set. */
int io_add_types(PyObject *module);

#endif
