/* `_switch.Forwarder`. Its methods hold the GIL throughout, so calls cannot overlap. That cannot
 * deadlock, since the forwarding thread that they wait for never takes the GIL. */
#include "binding.h"
#include "forwarder.h"

typedef struct {
    PyObject_HEAD
    Forwarder *forwarder;
    PyObject *core;
    PyObject *rings; /* memoryviews, which keep the mappings open */
} ForwarderObject;

static int parse_link(PyObject *tuple, void *address) {
    LinkConfig *link = address;
    unsigned long long delay_ns, reorder_ns, seed;
    if (!PyArg_ParseTuple(tuple, "ddddKKKI", &link->rate, &link->loss, &link->duplicate,
                          &link->reorder, &delay_ns, &reorder_ns, &seed, &link->queue_limit))
        return 0;
    link->delay_ns = delay_ns;
    link->reorder_ns = reorder_ns;
    link->seed = seed;
    return 1;
}

static bool attach_ring(ForwarderObject *self, Port *port, PyObject *ring) {
    PyObject *view = PyMemoryView_FromObject(ring);
    if (!view) return false;
    port->ring = PyMemoryView_GET_BUFFER(view)->buf;
    port->ring_bytes = (size_t)PyMemoryView_GET_BUFFER(view)->len;
    bool kept = PyList_Append(self->rings, view) == 0;
    Py_DECREF(view);
    return kept;
}

static bool add_port(ForwarderObject *self, PyObject *description) {
    Port port = {0};
    LinkConfig ingress, egress;
    PyObject *ring;
    const char *edge_header;
    Py_ssize_t edge_header_bytes, slot_bytes;
    int can_segment, is_capped, is_gateway;
    if (!PyArg_ParseTuple(description, "HiIO&O&py#Onpip", &port.number, &port.fd, &port.max_frame,
                          parse_link, &ingress, parse_link, &egress, &can_segment, &edge_header,
                          &edge_header_bytes, &ring, &slot_bytes, &is_capped, &port.peer.fd,
                          &is_gateway))
        return false;
    if (port.number >= DATAPATH_DROP_PORT || self->forwarder->by_number[port.number]) {
        PyErr_Format(PyExc_ValueError, "port %d is out of range or taken", port.number);
        return false;
    }
    ingress.max_frame = egress.max_frame = port.max_frame;
    port.can_segment = can_segment;
    port.slot_bytes = (size_t)slot_bytes;
    port.offloads = can_segment && ring != Py_None;
    port.is_edge = edge_header_bytes == EDGE_HEADER_BYTES;
    port.workers.need_sockets = port.is_edge && is_capped;
    if (port.is_edge) memcpy(port.edge_header, edge_header, EDGE_HEADER_BYTES);
    if (ring != Py_None && !attach_ring(self, &port, ring)) return false;
    Port *added = forwarder_add_port(self->forwarder, &port, &ingress, &egress);
    if (!added || (is_gateway && !port_open_gateway(added))) {
        PyErr_NoMemory();
        return false;
    }
    if (is_gateway && is_capped) workers_spread(added);
    return true;
}

/* False with an exception set on failure. */
static bool start(ForwarderObject *self) {
    errno = forwarder_start(self->forwarder);
    if (!self->forwarder->running) PyErr_SetFromErrno(PyExc_OSError);
    return self->forwarder->running;
}

static bool stop(ForwarderObject *self) {
    if (!self->forwarder) {
        PyErr_SetString(PyExc_ValueError, "the forwarder is closed");
        return false;
    }
    forwarder_stop(self->forwarder);
    return true;
}

static void release(ForwarderObject *self) {
    if (self->forwarder) {
        forwarder_stop(self->forwarder);
        forwarder_destroy(self->forwarder);
        self->forwarder = NULL;
    }
    Py_CLEAR(self->core);
    Py_CLEAR(self->rings);
}

static void Forwarder_dealloc(ForwarderObject *self) {
    release(self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *Forwarder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *ports;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &ports)) return NULL;
    ForwarderObject *self = (ForwarderObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->forwarder = forwarder_create();
    if (!self->forwarder) PyErr_SetFromErrno(PyExc_OSError);
    bool ok = self->forwarder && (self->rings = PyList_New(0));
    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(ports); i++)
        ok = add_port(self, PyTuple_GET_ITEM(ports, i));
    if (!ok || !start(self)) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *Forwarder_run(ForwarderObject *self, PyObject *args) {
    CoreObject *core;
    if (!PyArg_ParseTuple(args, "O!", &CoreType, &core) || !stop(self)) return NULL;
    forwarder_set_datapath(self->forwarder, core->datapath, &core->lock);
    Py_XSETREF(self->core, Py_NewRef(core));
    return start(self) ? Py_NewRef(Py_None) : NULL;
}

/* Stops the thread, unless it sets an exception and returns NULL. */
static Gateway *stop_at_gateway(ForwarderObject *self, unsigned number) {
    if (!stop(self)) return NULL;
    Port *port = number < DATAPATH_DROP_PORT ? self->forwarder->by_number[number] : NULL;
    if (port && port->gateway) return port->gateway;
    if (start(self)) PyErr_Format(PyExc_ValueError, "port %u is not a gateway", number);
    return NULL;
}

static PyObject *Forwarder_open_job(ForwarderObject *self, PyObject *args) {
    GatewayJob job;
    unsigned port;
    Py_ssize_t key_bytes, address_bytes;
    if (!PyArg_ParseTuple(args, "IHIIy#y#", &port, &job.id, &job.epoch, &job.server, &job.key,
                          &key_bytes, &job.ranks, &address_bytes))
        return NULL;
    if (key_bytes != WS_TUNNEL_KEY_BYTES || address_bytes % sizeof *job.ranks)
        return PyErr_Format(PyExc_ValueError, "its key or its addresses have the wrong length");
    job.size = (unsigned)(address_bytes / sizeof *job.ranks);
    Gateway *gateway = stop_at_gateway(self, port);
    if (!gateway) return NULL;
    bool opened = gateway_open(gateway, &job);
    if (!start(self)) return NULL;
    if (!opened) return PyErr_Format(PyExc_ValueError, "it is out of range, or memory is short");
    Py_RETURN_NONE;
}

static PyObject *Forwarder_close_job(ForwarderObject *self, PyObject *args) {
    unsigned port, epoch;
    unsigned short id;
    if (!PyArg_ParseTuple(args, "IHI", &port, &id, &epoch)) return NULL;
    Gateway *gateway = stop_at_gateway(self, port);
    if (!gateway) return NULL;
    gateway_close(gateway, id, epoch);
    return start(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *Forwarder_open_tap(ForwarderObject *self, PyObject *args) {
    int port;
    if (!PyArg_ParseTuple(args, "i", &port) || !stop(self)) return NULL;
    Forwarder *forwarder = self->forwarder;
    bool is_known = port == TAP_EVERY_PORT ||
                    ((unsigned)port < DATAPATH_DROP_PORT && forwarder->by_number[port]);
    size_t index = 0;
    while (index < FORWARDER_TAPS && forwarder->taps[index]) index++;
    Tap *tap = is_known && index < FORWARDER_TAPS ? tap_create(port) : NULL;
    if (tap) {
        forwarder->taps[index] = tap;
        forwarder->tap_count++;
    }
    if (!start(self)) return NULL;
    if (tap) return PyLong_FromSize_t(index);
    if (!is_known) return PyErr_Format(PyExc_ValueError, "it has no port %d", port);
    if (index < FORWARDER_TAPS) return PyErr_Format(PyExc_ValueError, "memory is short");
    return PyErr_Format(PyExc_ValueError, "it has %d captures already", FORWARDER_TAPS);
}

/* The place of the open tap that `args` names, or NULL with an exception set. */
static Tap **find_tap(ForwarderObject *self, PyObject *args) {
    unsigned index;
    if (!PyArg_ParseTuple(args, "I", &index)) return NULL;
    if (self->forwarder && index < FORWARDER_TAPS && self->forwarder->taps[index])
        return &self->forwarder->taps[index];
    PyErr_Format(PyExc_ValueError, "tap %u is not open", index);
    return NULL;
}

static PyObject *Forwarder_take_tap(ForwarderObject *self, PyObject *args) {
    Tap **tap = find_tap(self, args);
    if (!tap) return NULL;
    TapBatch batch = tap_take(*tap);
    return Py_BuildValue("y#K", batch.bytes, (Py_ssize_t)batch.used,
                         (unsigned long long)batch.missed);
}

static PyObject *Forwarder_close_tap(ForwarderObject *self, PyObject *args) {
    Tap **tap = find_tap(self, args);
    if (!tap || !stop(self)) return NULL;
    tap_destroy(*tap);
    *tap = NULL;
    self->forwarder->tap_count--;
    return start(self) ? Py_NewRef(Py_None) : NULL;
}

#define COUNT(source, name) #name, (unsigned long long)(source).name

static PyObject *refusals(const Port *port) {
    if (!port->gateway) return Py_NewRef(Py_None);
    GatewayCounts counts = gateway_counts(port->gateway);
    return Py_BuildValue("{sKsKsK}", COUNT(counts, stray), COUNT(counts, unverified),
                         COUNT(counts, no_tunnel));
}

static PyObject *direction_counts(const Link *link, const PortLosses *losses) {
    return Py_BuildValue(
        "{sKsKsKsKsIs{sKsKsKsKsKsKsKsKsK}}", COUNT(link->counts, frames),
        COUNT(link->counts, bytes), COUNT(link->counts, duplicated), COUNT(link->counts, reordered),
        "waiting", (unsigned)(link->queue.depth + link->delayed_count), "losses", "injected",
        (unsigned long long)link->counts.lost, COUNT(link->counts, queue_full),
        COUNT(link->counts, delay_full), COUNT(*losses, too_long), COUNT(*losses, program),
        COUNT(*losses, no_program), COUNT(*losses, no_port), COUNT(*losses, not_udp),
        COUNT(*losses, send_failed));
}

static PyObject *Forwarder_counts(ForwarderObject *self, PyObject *Py_UNUSED(ignored)) {
    if (!stop(self)) return NULL;
    PyObject *counts = PyList_New((Py_ssize_t)self->forwarder->port_count);
    for (size_t i = 0; counts && i < self->forwarder->port_count; i++) {
        const Port *port = &self->forwarder->ports[i];
        PyObject *both = Py_BuildValue(
            "{sNsNsKsN}", "ingress", direction_counts(&port->ingress, &port->ingress_losses),
            "egress", direction_counts(&port->egress, &port->egress_losses), "workers_overflows",
            (unsigned long long)workers_overflows(port), "refused", refusals(port));
        if (both)
            PyList_SET_ITEM(counts, (Py_ssize_t)i, both);
        else
            Py_CLEAR(counts);
    }
    if (!start(self)) Py_CLEAR(counts);
    return counts;
}

static PyObject *Forwarder_close(ForwarderObject *self, PyObject *Py_UNUSED(ignored)) {
    release(self);
    Py_RETURN_NONE;
}

static PyMethodDef Forwarder_methods[] = {
    {"run", (PyCFunction)Forwarder_run, METH_VARARGS, NULL},
    {"open_job", (PyCFunction)Forwarder_open_job, METH_VARARGS, NULL},
    {"close_job", (PyCFunction)Forwarder_close_job, METH_VARARGS, NULL},
    {"open_tap", (PyCFunction)Forwarder_open_tap, METH_VARARGS, NULL},
    {"take_tap", (PyCFunction)Forwarder_take_tap, METH_VARARGS, NULL},
    {"close_tap", (PyCFunction)Forwarder_close_tap, METH_VARARGS, NULL},
    {"counts", (PyCFunction)Forwarder_counts, METH_NOARGS, NULL},
    {"close", (PyCFunction)Forwarder_close, METH_NOARGS, NULL},
    {0},
};

PyTypeObject ForwarderType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "wiresum.softswitch._switch.Forwarder",
    .tp_basicsize = sizeof(ForwarderObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Forwarder_new,
    .tp_dealloc = (destructor)Forwarder_dealloc,
    .tp_methods = Forwarder_methods,
};
