#include "python/directory.h"

static bool refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return false;
}

bool ws_read_directory(PyObject *directory, ws_config *config) {
    Py_ssize_t key_bytes, address_bytes;
    if (!PyArg_Parse(directory, "(y#y#)", &config->key, &key_bytes, &config->addresses,
                     &address_bytes))
        return false;
    if ((config->is_offline = !key_bytes && !address_bytes)) {
        config->key = NULL;
        return true;
    }
    return (key_bytes == WS_TUNNEL_KEY_BYTES &&
            (size_t)address_bytes == config->size * sizeof(ws_udp_address)) ||
           refuse("a directory is a key, and an address for each rank");
}

bool ws_read_servers(PyObject *list, ws_server servers[WS_MAX_SERVERS]) {
    if (PyList_GET_SIZE(list) > WS_MAX_SERVERS) return refuse("there are too many servers");
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        ws_server *server = &servers[i];
        const char *address, *key;
        Py_ssize_t address_bytes, key_bytes;
        if (!PyArg_Parse(PyList_GET_ITEM(list, i), "(Iy#y#i)", &server->number, &address,
                         &address_bytes, &key, &key_bytes, &server->site))
            return false;
        if (address_bytes != sizeof server->address || key_bytes != sizeof server->key)
            return refuse("a server's address or key has the wrong length");
        memcpy(&server->address, address, sizeof server->address);
        memcpy(server->key, key, sizeof server->key);
    }
    return true;
}
