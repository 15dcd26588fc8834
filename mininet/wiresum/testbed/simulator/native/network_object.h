/* What the two halves of the network's Python face share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "network.h"

typedef struct {
    PyObject_HEAD
    PyObject *cores; /* A list that keeps each switch's datapath alive. */
    Network network;
} NetworkObject;

/* Raises IndexError if it is not. */
bool is_below(unsigned number, unsigned limit);

/* binding_routed.c */
PyObject *route(NetworkObject *self, PyObject *arguments);
PyObject *set_limits(NetworkObject *self, PyObject *arguments);
PyObject *serve(NetworkObject *self, PyObject *arguments);
PyObject *end_job(NetworkObject *self, PyObject *arguments);
PyObject *intrude(NetworkObject *self, PyObject *arguments);
PyObject *routed_counts(NetworkObject *self, PyObject *nothing);
PyObject *oversize(NetworkObject *self, PyObject *nothing);
