/* The Python face of the network. _network.pyi documents it. */
#include "binding.h"

#include "network_object.h"

PyMODINIT_FUNC PyInit__engine(void);

static PyTypeObject *core_type;

void network_retain(Network *network) { Py_INCREF(CONTAINER(network, NetworkObject, network)); }

void network_release(Network *network) { Py_DECREF(CONTAINER(network, NetworkObject, network)); }

bool is_below(unsigned number, unsigned limit) {
    if (number >= limit) PyErr_Format(PyExc_IndexError, "%u is not below %u", number, limit);
    return number < limit;
}

static bool add_wire(Network *network, PyObject *plan, unsigned max_frame) {
    Wire *wire = &network->wires[network->wire_count];
    LinkConfig config = {.max_frame = max_frame, .seed = chance_bits(&network->random)};
    unsigned port, nodes = network->switch_count + network->host_count;
    if (!PyArg_ParseTuple(plan, "IIIHdLI", &wire->source, &port, &wire->target, &wire->target_port,
                          &config.rate, &wire->delay, &config.queue_limit) ||
        !is_below(wire->source, nodes) || !is_below(wire->target, nodes) ||
        !is_below(port, DATAPATH_DROP_PORT))
        return false;
    network->wire_count++;
    if (!wire_init(wire, &config)) return PyErr_NoMemory();
    if (wire->source < network->switch_count)
        network->switches[wire->source].wires[port] = wire;
    else if (wire->target == wire->source)
        network->hosts[wire->source - network->switch_count].loopback = wire;
    else
        network->hosts[wire->source - network->switch_count].uplink = wire;
    return true;
}

static bool build(Network *network, const char *headers, PyObject *plans, unsigned max_frame) {
    network->switches = calloc(network->switch_count, sizeof(Switch));
    network->hosts = calloc(network->host_count, sizeof(Host));
    network->wires = calloc(PyList_GET_SIZE(plans), sizeof(Wire));
    if (!network->switches || !network->hosts || !network->wires) return PyErr_NoMemory();
    for (unsigned host = 0; host < network->host_count; host++) {
        network->hosts[host].network = network;
        memcpy(network->hosts[host].edge_header, headers + host * EDGE_HEADER_BYTES,
               EDGE_HEADER_BYTES);
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(plans); i++)
        if (!add_wire(network, PyList_GET_ITEM(plans, i), max_frame)) return false;
    return is_below(max_frame, sizeof network->frame);
}

static PyObject *network_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    const char *headers;
    Py_ssize_t header_bytes;
    PyObject *plans;
    unsigned switches, max_frame;
    unsigned long long seed;
    int stops_clocks, traces;
    if (!PyArg_ParseTuple(arguments, "Iy#O!IKpp", &switches, &headers, &header_bytes, &PyList_Type,
                          &plans, &max_frame, &seed, &stops_clocks, &traces))
        return NULL;
    NetworkObject *self = (NetworkObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    Network *network = &self->network;
    network->switch_count = switches;
    network->host_count = header_bytes / EDGE_HEADER_BYTES;
    network->random = seed;
    network->stops_clocks = stops_clocks;
    network->traces = traces;
    if (!(self->cores = PyList_New(switches)) || !build(network, headers, plans, max_frame))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void network_free(NetworkObject *self) {
    Network *network = &self->network;
    for (unsigned i = 0; i < network->wire_count; i++) {
        wire_empty(network, &network->wires[i]);
        link_destroy(&network->wires[i].link);
    }
    for (ws_driver *driver = network->made_drivers, *next; driver; driver = next) {
        next = driver->next_made;
        driver_destroy(driver);
    }
    for (unsigned i = 0; network->hosts && i < network->host_count; i++)
        server_stop(&network->hosts[i]);
    free(network->next_ports);
    free(network->intruder);
    free(network->oversize);
    free(network->switches);
    free(network->hosts);
    free(network->wires);
    free(network->events);
    free(network->trace);
    Py_XDECREF(self->cores);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *set_core(NetworkObject *self, PyObject *arguments) {
    Network *network = &self->network;
    unsigned number;
    PyObject *core;
    if (!PyArg_ParseTuple(arguments, "IO", &number, &core) ||
        !is_below(number, network->switch_count))
        return NULL;
    if (core != Py_None && !Py_IS_TYPE(core, core_type))
        return PyErr_Format(PyExc_TypeError, "expected a switch's core or None");
    Switch *node = &network->switches[number];
    for (unsigned port = 0; port < DATAPATH_DROP_PORT; port++)
        if (node->wires[port]) wire_empty(network, node->wires[port]);
    node->datapath = core == Py_None ? NULL : ((CoreObject *)core)->datapath;
    node->booted_at = network->now;
    PyList_SetItem(self->cores, number, Py_NewRef(core));
    if (network->next_ports && number < network->host_count) {
        server_stop(&network->hosts[number]);
        if (node->datapath && !server_start(&network->hosts[number])) return PyErr_NoMemory();
    }
    Py_RETURN_NONE;
}

static PyObject *set_faults(NetworkObject *self, PyObject *arguments) {
    unsigned number;
    PyObject *faults;
    if (!PyArg_ParseTuple(arguments, "IO!", &number, &PyTuple_Type, &faults) ||
        !is_below(number, self->network.wire_count))
        return NULL;
    Wire *wire = &self->network.wires[number];
    LinkConfig *config = &wire->link.config;
    if (!PyArg_ParseTuple(faults, "dddddKL", &config->loss, &config->duplicate, &config->reorder,
                          &wire->corrupt, &wire->late, &config->reorder_ns, &wire->lateness))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *set_sharing_loss(NetworkObject *self, PyObject *probability) {
    return PyArg_Parse(probability, "d", &self->network.sharing_loss) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *counts(NetworkObject *self, PyObject *arguments) {
    unsigned number;
    if (!PyArg_ParseTuple(arguments, "I", &number) || !is_below(number, self->network.wire_count))
        return NULL;
    const Wire *wire = &self->network.wires[number];
    const LinkCounts *link = &wire->link.counts;
    return Py_BuildValue("KKKKKKKKI", link->frames, link->bytes,
                         link->queue_full + link->delay_full, link->lost, link->duplicated,
                         link->reordered, wire->corrupted, wire->made_late, wire->link.queue.depth);
}

static PyObject *open_socket(NetworkObject *self, PyObject *arguments) {
    unsigned host;
    unsigned short udp_port;
    if (!PyArg_ParseTuple(arguments, "IH", &host, &udp_port) ||
        !is_below(host, self->network.host_count))
        return NULL;
    ws_driver *driver = host_open(&self->network, &self->network.hosts[host], udp_port);
    return driver ? PyLong_FromLong(driver->number) : PyErr_NoMemory();
}

static PyObject *pause_engine(NetworkObject *self, PyObject *arguments) {
    unsigned socket;
    long long until;
    if (!PyArg_ParseTuple(arguments, "IL", &socket, &until) ||
        !is_below(socket, self->network.driver_count))
        return NULL;
    ws_driver *driver = self->network.made_drivers;
    while (driver->number != socket) driver = driver->next_made;
    driver_pause(driver, until);
    Py_RETURN_NONE;
}

static PyObject *run(NetworkObject *self, PyObject *argument) {
    Network *network = &self->network;
    ws_time until = PyLong_AsLongLong(argument);
    if (PyErr_Occurred()) return NULL;
    network_run(network, until, true);
    PyObject *news = network->out_of_memory ? PyErr_NoMemory() : PyList_New(0);
    for (ws_driver *driver; news && (driver = network->drivers_with_news);) {
        network->drivers_with_news = driver->next_with_news;
        driver->has_news = false;
        bool closed = !driver->engine || ws_engine_is_closed(driver->engine);
        PyObject *item = Py_BuildValue("IO", driver->number, closed ? Py_True : Py_False);
        if (!item || PyList_Append(news, item)) Py_CLEAR(news);
        Py_XDECREF(item);
    }
    return news;
}

static PyObject *take_trace(NetworkObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t bytes = self->network.trace_count * sizeof(TraceRecord);
    self->network.trace_count = 0;
    return PyBytes_FromStringAndSize((const char *)self->network.trace, bytes);
}

static PyObject *get_now(NetworkObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(self->network.now);
}

static PyObject *get_misdelivered(NetworkObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(self->network.misdelivered);
}

static PyTypeObject network_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "wiresum.testbed.simulator._network.Network",
    .tp_basicsize = sizeof(NetworkObject),
    .tp_new = network_new,
    .tp_dealloc = (destructor)network_free,
    .tp_methods = (PyMethodDef[]){{"set_core", (PyCFunction)set_core, METH_VARARGS, NULL},
                                  {"set_faults", (PyCFunction)set_faults, METH_VARARGS, NULL},
                                  {"set_sharing_loss", (PyCFunction)set_sharing_loss, METH_O, NULL},
                                  {"counts", (PyCFunction)counts, METH_VARARGS, NULL},
                                  {"open", (PyCFunction)open_socket, METH_VARARGS, NULL},
                                  {"pause", (PyCFunction)pause_engine, METH_VARARGS, NULL},
                                  {"run", (PyCFunction)run, METH_O, NULL},
                                  {"take_trace", (PyCFunction)take_trace, METH_NOARGS, NULL},
                                  {"route", (PyCFunction)route, METH_VARARGS, NULL},
                                  {"set_limits", (PyCFunction)set_limits, METH_VARARGS, NULL},
                                  {"serve", (PyCFunction)serve, METH_VARARGS, NULL},
                                  {"end_job", (PyCFunction)end_job, METH_VARARGS, NULL},
                                  {"intrude", (PyCFunction)intrude, METH_VARARGS, NULL},
                                  {"routed_counts", (PyCFunction)routed_counts, METH_NOARGS, NULL},
                                  {"oversize", (PyCFunction)oversize, METH_NOARGS, NULL},
                                  {0}},
    .tp_getset = (PyGetSetDef[]){{.name = "now", .get = (getter)get_now},
                                 {.name = "misdelivered", .get = (getter)get_misdelivered},
                                 {0}},
};

/* Consumes the reference to `module`, which may be NULL. */
static PyTypeObject *type_from(PyObject *module, const char *name) {
    PyObject *type = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return (PyTypeObject *)type;
}

PyMODINIT_FUNC PyInit__network(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                     .m_name = "wiresum.testbed.simulator._network", .m_size = -1};
    core_type = type_from(PyImport_ImportModule("wiresum.softswitch._switch"), "Core");
    PyTypeObject *engine_type = core_type ? type_from(PyInit__engine(), "Engine") : NULL;
    PyObject *module = engine_type ? PyModule_Create(&definition) : NULL;
    if (module &&
        (PyModule_AddType(module, &network_type) || PyModule_AddType(module, engine_type)))
        Py_CLEAR(module);
    Py_XDECREF(engine_type);
    return module;
}
