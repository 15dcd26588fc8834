/* Reads Python's description of a routed network, which _engine.pyi documents. These return false
 * with an exception set. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "wire/endpoint.h"

/* The configuration must have its size, and then points into `directory`. */
bool ws_read_directory(PyObject *directory, ws_config *config);
bool ws_read_servers(PyObject *list, ws_server servers[WS_MAX_SERVERS]);
