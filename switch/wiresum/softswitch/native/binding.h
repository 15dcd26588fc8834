/* What the Python types of the extension `wiresum.softswitch._switch` share. */
#pragma once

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

extern PyTypeObject CoreType, ForwarderType;
