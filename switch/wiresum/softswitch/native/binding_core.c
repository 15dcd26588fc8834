/* `_switch.Core`: a datapath for Python. datapath.py looks up names and encodes entries.
 * No Python object is made while the lock is held, since a finalizer could try to take it too. */
#include "binding.h"

#include <dlfcn.h>

#include "program.h"

/* The longest frame that a deparser can be asked for in `process`. */
#define FRAME_ROOM (2 * DATAPATH_MAX_FRAME)

static PyObject *core_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *path;
    if (!PyArg_ParseTuple(args, "O&", PyUnicode_FSConverter, &path)) return NULL;
    CoreObject *self = (CoreObject *)type->tp_alloc(type, 0);
    if (self) {
        pthread_mutex_init(&self->lock, NULL);
        if (!(self->library = dlopen(PyBytes_AS_STRING(path), RTLD_NOW)) ||
            !(self->program = dlsym(self->library, PROGRAM_SYMBOL)))
            PyErr_SetString(PyExc_OSError, dlerror());
        else if (!(self->datapath = datapath_create(self->program)))
            PyErr_NoMemory();
        if (!self->datapath) Py_CLEAR(self);
    }
    Py_DECREF(path);
    return (PyObject *)self;
}

static void core_dealloc(CoreObject *self) {
    if (self->datapath) datapath_destroy(self->datapath);
    if (self->library) dlclose(self->library);
    pthread_mutex_destroy(&self->lock);
    Py_TYPE(self)->tp_free(self);
}

/* Names an entry: a tuple (table, match, priority), whose match is None for the default. */
typedef struct {
    Table *table;
    const WordMatch *match;
    unsigned priority;
} EntryName;

static bool parse_name(CoreObject *self, PyObject *tuple, EntryName *name) {
    Py_ssize_t index, match_bytes;
    const char *match;
    if (!PyArg_ParseTuple(tuple, "nz#I", &index, &match, &match_bytes, &name->priority))
        return false;
    if ((size_t)index < self->program->table_count) {
        name->table = &datapath_state(self->datapath)->tables[index];
        name->match = (const WordMatch *)match;
        if (!match || (size_t)match_bytes == name->table->shape.key_words * sizeof(WordMatch))
            return true;
    }
    PyErr_SetString(PyExc_ValueError, "no table has this index and key size");
    return false;
}

static PyObject *core_put_entry(CoreObject *self, PyObject *args) {
    PyObject *tuple;
    EntryName name;
    unsigned action;
    const char *arguments;
    Py_ssize_t argument_bytes;
    if (!PyArg_ParseTuple(args, "OIy#", &tuple, &action, &arguments, &argument_bytes) ||
        !parse_name(self, tuple, &name))
        return NULL;
    TableShape shape = name.table->shape;
    if ((size_t)argument_bytes > shape.argument_words * sizeof(uint64_t))
        return PyErr_Format(PyExc_ValueError, "the action's arguments are too long");
    pthread_mutex_lock(&self->lock);
    Entry *entry =
        name.match ? table_put(name.table, name.match, name.priority) : name.table->on_miss;
    if (entry) {
        entry->action = action;
        memcpy(entry_arguments(entry, shape.key_words), arguments, argument_bytes);
    }
    pthread_mutex_unlock(&self->lock);
    return entry ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

/* Needs no lock: only holders of the GIL add and remove entries. */
static Entry *existing_entry(CoreObject *self, PyObject *tuple, EntryName *name) {
    if (!parse_name(self, tuple, name)) return NULL;
    Entry *entry = name->match ? table_find(name->table, name->match, name->priority) : NULL;
    if (!entry) PyErr_SetString(PyExc_KeyError, "no such entry");
    return entry;
}

static PyObject *core_remove_entry(CoreObject *self, PyObject *tuple) {
    EntryName name;
    Entry *entry = existing_entry(self, tuple, &name);
    if (!entry) return NULL;
    pthread_mutex_lock(&self->lock);
    table_remove(name.table, entry);
    pthread_mutex_unlock(&self->lock);
    Py_RETURN_NONE;
}

/* A run of counters is named by its first cell, and a direct counter by its entry. */
static Count *find_counts(CoreObject *self, PyObject *first, size_t cells) {
    if (PyTuple_Check(first) && cells == 1) {
        Entry *entry = existing_entry(self, first, &(EntryName){0});
        return entry ? &entry->count : NULL;
    }
    size_t start = PyLong_AsSize_t(first), limit = self->program->counter_cells;
    if (start <= limit && cells <= limit - start)
        return datapath_state(self->datapath)->counters + start;
    PyErr_SetString(PyExc_IndexError, "no such counter");
    return NULL;
}

static PyObject *core_read_counts(CoreObject *self, PyObject *args) {
    PyObject *first;
    Py_ssize_t cells;
    if (!PyArg_ParseTuple(args, "On", &first, &cells)) return NULL;
    Count *counts = find_counts(self, first, cells);
    PyObject *result = counts ? PyBytes_FromStringAndSize(NULL, cells * sizeof(Count)) : NULL;
    if (result) {
        pthread_mutex_lock(&self->lock);
        memcpy(PyBytes_AS_STRING(result), counts, cells * sizeof(Count));
        pthread_mutex_unlock(&self->lock);
    }
    return result;
}

static PyObject *core_write_count(CoreObject *self, PyObject *args) {
    PyObject *cell;
    unsigned long long packets, bytes;
    if (!PyArg_ParseTuple(args, "OKK", &cell, &packets, &bytes)) return NULL;
    Count *count = find_counts(self, cell, 1);
    if (!count) return NULL;
    pthread_mutex_lock(&self->lock);
    *count = (Count){packets, bytes};
    pthread_mutex_unlock(&self->lock);
    Py_RETURN_NONE;
}

static PyObject *core_set_group(CoreObject *self, PyObject *args) {
    unsigned short group;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "HO!", &group, &PyTuple_Type, &pairs)) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(pairs);
    Replica *members = PyMem_Calloc(count, sizeof(Replica));
    bool done = members != NULL;
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = PyArg_ParseTuple(PyTuple_GET_ITEM(pairs, i), "HH", &members[i].port,
                                &members[i].replica_id);
    if (done) {
        pthread_mutex_lock(&self->lock);
        done = datapath_set_group(self->datapath, group, members, count);
        pthread_mutex_unlock(&self->lock);
    }
    PyMem_Free(members);
    return done ? Py_NewRef(Py_None) : PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

/* Uses up every replica. Returns a list of (port, frame). */
static PyObject *send_replicas(CoreObject *self, const Replica *replicas, size_t count,
                               uint64_t now_ns, uint8_t *frame) {
    QueueVisit visit = {.enqueued_ns = now_ns, .dequeued_ns = now_ns};
    PyObject *sent = PyList_New(0);
    for (size_t i = 0; i < count; i++) {
        pthread_mutex_lock(&self->lock);
        Py_ssize_t length =
            datapath_egress(self->datapath, &replicas[i], &visit, frame, FRAME_ROOM);
        pthread_mutex_unlock(&self->lock);
        if (!sent || !length) continue;
        PyObject *pair = Py_BuildValue("Hy#", replicas[i].port, frame, length);
        if (!pair || PyList_Append(sent, pair) < 0) Py_CLEAR(sent);
        Py_XDECREF(pair);
    }
    return sent;
}

static PyObject *core_process(CoreObject *self, PyObject *args) {
    unsigned short port;
    Py_buffer frame;
    unsigned long long now_ns;
    if (!PyArg_ParseTuple(args, "Hy*K", &port, &frame, &now_ns)) return NULL;
    const Replica *made = NULL;
    pthread_mutex_lock(&self->lock);
    size_t count = datapath_ingress(self->datapath, port, frame.buf, frame.len, now_ns, &made);
    Replica *replicas = malloc(count * sizeof(Replica) + FRAME_ROOM);
    for (size_t i = 0; i < count; i++)
        if (replicas)
            replicas[i] = made[i];
        else
            datapath_discard(self->datapath, &made[i]);
    pthread_mutex_unlock(&self->lock);
    PyBuffer_Release(&frame);
    if (!replicas) return PyErr_NoMemory();
    PyObject *sent = send_replicas(self, replicas, count, now_ns, (uint8_t *)(replicas + count));
    free(replicas);
    return sent;
}

static PyMethodDef core_methods[] = {
    {"put_entry", (PyCFunction)core_put_entry, METH_VARARGS, NULL},
    {"remove_entry", (PyCFunction)core_remove_entry, METH_O, NULL},
    {"read_counts", (PyCFunction)core_read_counts, METH_VARARGS, NULL},
    {"write_count", (PyCFunction)core_write_count, METH_VARARGS, NULL},
    {"set_group", (PyCFunction)core_set_group, METH_VARARGS, NULL},
    {"process", (PyCFunction)core_process, METH_VARARGS, NULL},
    {0},
};

PyTypeObject CoreType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "wiresum.softswitch._switch.Core",
    .tp_basicsize = sizeof(CoreObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = core_new,
    .tp_dealloc = (destructor)core_dealloc,
    .tp_methods = core_methods,
};
