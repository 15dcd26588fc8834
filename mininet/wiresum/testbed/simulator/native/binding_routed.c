/* The methods that only a routed network has. _network.pyi documents them. */
#include "network_object.h"

PyObject *route(NetworkObject *self, PyObject *arguments) {
    Network *network = &self->network;
    const char *ports;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "y#", &ports, &bytes) ||
        !is_below(network->host_count, network->switch_count))
        return NULL;
    size_t routers = network->switch_count - network->host_count;
    if (network->next_ports || (size_t)bytes != routers * network->host_count * sizeof(uint16_t))
        return PyErr_Format(PyExc_ValueError, "each router needs one port for each host");
    if (!(network->next_ports = malloc(bytes))) return PyErr_NoMemory();
    memcpy(network->next_ports, ports, bytes);
    Py_RETURN_NONE;
}

PyObject *set_limits(NetworkObject *self, PyObject *arguments) {
    unsigned number, mtu, queue_bytes;
    if (!PyArg_ParseTuple(arguments, "III", &number, &mtu, &queue_bytes) ||
        !is_below(number, self->network.wire_count))
        return NULL;
    self->network.wires[number].mtu = mtu;
    self->network.wires[number].queue_bytes = queue_bytes;
    Py_RETURN_NONE;
}

static Host *server_at(NetworkObject *self, unsigned number) {
    if (!is_below(number, self->network.host_count)) return NULL;
    if (self->network.hosts[number].gateway) return &self->network.hosts[number];
    PyErr_Format(PyExc_ValueError, "host %u runs no server", number);
    return NULL;
}

PyObject *serve(NetworkObject *self, PyObject *arguments) {
    unsigned number;
    GatewayJob job;
    Py_ssize_t key_bytes, address_bytes;
    Host *host;
    if (!PyArg_ParseTuple(arguments, "IHIIy#y#", &number, &job.id, &job.epoch, &job.server,
                          &job.key, &key_bytes, &job.ranks, &address_bytes) ||
        !(host = server_at(self, number)))
        return NULL;
    job.size = address_bytes / sizeof *job.ranks;
    if (key_bytes != WS_TUNNEL_KEY_BYTES || !server_open_job(host, &job))
        return PyErr_Format(PyExc_ValueError, "the server cannot take job %u", job.id);
    Py_RETURN_NONE;
}

PyObject *end_job(NetworkObject *self, PyObject *arguments) {
    unsigned number, epoch;
    unsigned short id;
    Host *host;
    if (!PyArg_ParseTuple(arguments, "IHI", &number, &id, &epoch) ||
        !(host = server_at(self, number)))
        return NULL;
    server_close_job(host, id, epoch);
    Py_RETURN_NONE;
}

PyObject *intrude(NetworkObject *self, PyObject *arguments) {
    double eagerness;
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "dK", &eagerness, &seed)) return NULL;
    return intruder_start(&self->network, eagerness, seed) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyObject *routed_counts(NetworkObject *self, PyObject *Py_UNUSED(nothing)) {
#define FORMAT(name) "sK"
#define ITEM(name) , #name, (unsigned long long)self->network.routed.name
    return Py_BuildValue("{" EACH_ROUTED_COUNT(FORMAT) "}" EACH_ROUTED_COUNT(ITEM));
}

PyObject *oversize(NetworkObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBytes_FromStringAndSize((const char *)self->network.oversize,
                                     self->network.oversize_count * sizeof(Oversize));
}
