/* Gives Python what a rank tells the controller of its own speed. _engine.pyi documents it. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "io/driver.h"

PyObject *ws_read_vitals(ws_driver *driver, unsigned rank, unsigned size);
PyObject *ws_read_thread_times(PyObject *module, PyObject *nothing);
