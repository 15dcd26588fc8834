/* The module wiresum._engine, which checks arguments and passes them to a driver. _engine.pyi
 * documents it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>

#include "codec/lanes.h"
#include "io/driver.h"
#include "python/directory.h"
#include "python/plan_table.h"
#include "python/vitals.h"
#include "reduce/payload.h"

/* How often a blocked call looks for Ctrl-C. */
#define SIGNAL_INTERVAL (50 * WS_MILLISECOND)

typedef struct {
    PyObject_HEAD
    ws_driver *driver;
    unsigned rank, size;
    unsigned forks;
} Engine;

typedef struct {
    PyObject_HEAD
    Engine *engine;
    PyObject *after;
    Py_buffer input, output, residual, part_ends, ordinals;
    ws_collective collective, as_posted; /* The engine's thread may change the first. */
    ws_message message;
    ws_plan plan;
    ws_plan_bounds held; /* The buffers of the plan. */
    ws_outcome *outcome; /* NULL until it is posted. */
    bool has_ended;      /* A wait has seen that, so the lock is needed no more. */
} Operation;

/* Runs a statement on `engine` at `now`, without the GIL. */
#define WITH_ENGINE(self, statement)                                                               \
    do {                                                                                           \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        ws_time now;                                                                               \
        ws_engine *engine = ws_driver_enter((self)->driver, &now);                                 \
        statement;                                                                                 \
        ws_driver_leave((self)->driver);                                                           \
        PyEval_RestoreThread(thread);                                                              \
    } while (0)

static unsigned forks; /* Between the first process and this one. */

static void count_fork(void) { forks++; }

/* A forked child has a copy of the lock but not the thread, so it must touch neither. */
static bool is_ours(const Engine *self) { return self->forks == forks; }

static PyObject *wait_for(Engine *self, const ws_outcome *outcome, double seconds) {
    for (ws_time left = seconds < 1e9 ? seconds * WS_SECOND : WS_NEVER;; left -= SIGNAL_INTERVAL) {
        PyThreadState *thread = PyEval_SaveThread();
        bool ready = ws_driver_wait(self->driver, outcome, ws_earlier(left, SIGNAL_INTERVAL));
        PyEval_RestoreThread(thread);
        if (ready || left <= SIGNAL_INTERVAL) return PyBool_FromLong(ready);
        if (PyErr_CheckSignals()) return NULL;
    }
}

static PyObject *operation_wait(Operation *self, PyObject *timeout) {
    double seconds = PyFloat_AsDouble(timeout);
    if (PyErr_Occurred()) return NULL;
    if (self->has_ended) Py_RETURN_TRUE;
    PyObject *has_ended = wait_for(self->engine, self->outcome, seconds);
    self->has_ended |= has_ended == Py_True;
    return has_ended;
}

static PyObject *operation_result(Operation *self, PyObject *Py_UNUSED(nothing)) {
    Py_ssize_t length = self->collective.signatures ? self->engine->size * WS_SIGNATURE_BYTES : 0;
    return Py_BuildValue("iy#K", *self->outcome, length ? (char *)self->collective.signatures : "",
                         length, (unsigned long long)self->message.length_sent);
}

static PyObject *operation_peer(Operation *self, PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(self->message.peer);
}

static ws_time as_timeout(double seconds) { return ceil(fmin(seconds, 1e9) * WS_SECOND); }

static PyObject *operation_set_timeout(Operation *self, PyObject *timeout) {
    double seconds = PyFloat_AsDouble(timeout);
    if (PyErr_Occurred()) return NULL;
    ws_deadline *message = &self->message.deadline, *collective = &self->collective.deadline;
    WITH_ENGINE(self->engine, (void)engine;
                message->timeout = collective->timeout = as_timeout(seconds));
    Py_RETURN_NONE;
}

static PyObject *operation_set_awaited(Operation *self, PyObject *begins) {
    if (self->outcome == &self->message.outcome)
        WITH_ENGINE(self->engine, ws_engine_await(engine, &self->message, begins == Py_True, now));
    Py_RETURN_NONE;
}

static void operation_free(Operation *self) {
    /* The engine must never write to a buffer that has been released. */
    if (self->outcome && !self->has_ended && is_ours(self->engine) &&
        !ws_driver_wait(self->engine->driver, self->outcome, 0))
        WITH_ENGINE(self->engine,
                    if (*self->outcome == WS_PENDING) ws_engine_abort(engine, WS_ABORTED, now));
    free(self->collective.signatures);
    free(self->collective.exponents);
    free(self->plan.steps);
    while (self->held.buffer_count)
        PyBuffer_Release(&self->held.buffers[--self->held.buffer_count]);
    free(self->held.buffers);
    PyBuffer_Release(&self->input);
    PyBuffer_Release(&self->output);
    PyBuffer_Release(&self->residual);
    PyBuffer_Release(&self->part_ends);
    PyBuffer_Release(&self->ordinals);
    Py_XDECREF(self->after);
    Py_DECREF(self->engine);
    Py_TYPE(self)->tp_free(self);
}

#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))function, flags, NULL}

static PyTypeObject operation_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "wiresum._engine.Operation",
    .tp_basicsize = sizeof(Operation),
    .tp_dealloc = (destructor)operation_free,
    .tp_methods = (PyMethodDef[]){METHOD("wait", operation_wait, METH_O),
                                  METHOD("result", operation_result, METH_NOARGS),
                                  METHOD("peer", operation_peer, METH_NOARGS),
                                  METHOD("set_timeout", operation_set_timeout, METH_O),
                                  METHOD("set_awaited", operation_set_awaited, METH_O),
                                  {0}},
};

static Operation *new_operation(Engine *engine) {
    Operation *self = (Operation *)PyType_GenericAlloc(&operation_type, 0);
    if (self) self->engine = (Engine *)Py_NewRef(engine);
    return self;
}

static PyObject *refuse(Operation *operation) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "an argument is out of range");
    Py_DECREF(operation);
    return NULL;
}

static bool can_run(const Engine *self, const ws_collective *sum, bool plan_sums) {
    bool is_summable = ws_fits_lane(sum->type) && sum->op <= WS_AVG && self->size > 1;
    if (sum->type >= WS_TYPE_COUNT || sum->op >= WS_OPERATOR_COUNT) return false;
    if (sum->lane_bits == 16 || sum->lane_bits == 8)
        return is_summable && !ws_is_integer(sum->type) && !plan_sums;
    return sum->lane_bits == 32 ? is_summable : !sum->lane_bits && !plan_sums;
}

/* Integers cannot carry a NaN or an infinity, so a rank that has one withdraws its offer. */
static bool find_exponents(ws_collective *sum) {
    if (!(sum->exponents = malloc(sum->count / WS_BLOCK_VALUES + 1))) return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    if (!ws_payload_find_exponents(sum)) sum->offer = 0;
    PyEval_RestoreThread(thread);
    return true;
}

/* False unless `array` is None or has so many bytes. */
static bool hold_optional(PyObject *array, Py_buffer *buffer, int flags, size_t bytes) {
    return array == Py_None ||
           (!PyObject_GetBuffer(array, buffer, flags) && (size_t)buffer->len == bytes);
}

static PyObject *engine_reduce(Engine *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"",          "",           "",         "type",        "op",
                            "lane_bits", "first_kept", "residual", "must_cancel", "ring",
                            "offer",     "plan_sums",  "raw",      "part_ends",   NULL};
    Operation *operation = new_operation(self);
    if (!operation) return NULL;
    ws_collective *sum = &operation->collective;
    Py_buffer *input = &operation->input, *output = &operation->output;
    const char *signature;
    Py_ssize_t signature_bytes;
    int must_cancel = false, ring = false, plan_sums = false, raw = false;
    PyObject *residual = Py_None, *part_ends = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "y#y*w*II|$IKOppKppO", names, &signature,
                                     &signature_bytes, input, output, &sum->type, &sum->op,
                                     &sum->lane_bits, &sum->first_kept, &residual, &must_cancel,
                                     &ring, &sum->offer, &plan_sums, &raw, &part_ends) ||
        signature_bytes != WS_SIGNATURE_BYTES || !can_run(self, sum, plan_sums) ||
        (plan_sums && input->len <= WS_INLINE_BYTES))
        return refuse(operation);
    memcpy(sum->signature, signature, WS_SIGNATURE_BYTES);
    sum->input = input->buf;
    sum->count = input->len / ws_type_bytes(sum->type);
    sum->output = output->buf;
    sum->kept = output->len / ws_type_bytes(sum->type);
    sum->must_cancel = must_cancel;
    sum->route = ring ? WS_AROUND_RING : WS_THROUGH_SWITCHES;
    sum->votes_raw = raw && sum->lane_bits == 32;
    if (!hold_optional(residual, &operation->residual, PyBUF_WRITABLE,
                       sum->count * sizeof(float)) ||
        !hold_optional(part_ends, &operation->part_ends, PyBUF_SIMPLE,
                       self->size * sizeof(uint64_t)))
        return refuse(operation);
    sum->part_ends = operation->part_ends.buf;
    sum->residual = operation->residual.buf;
    if (plan_sums && !find_exponents(sum)) return refuse(operation);
    operation->as_posted = *sum;
    operation->outcome = &sum->outcome;
    WITH_ENGINE(self, ws_engine_reduce(engine, sum, now));
    return (PyObject *)operation;
}

/* Holds the operation that another waits for. False unless it is a reduction of this engine. */
static bool hold_reduction(Operation *self, Operation *after) {
    self->after = Py_NewRef(after);
    return after->engine == self->engine && after->outcome == &after->collective.outcome;
}

/* Posts a message whose peer and key have been parsed into it, and its data into `input`. */
static PyObject *transfer(Operation *self, bool may_be_all_peers) {
    ws_message *message = &self->message;
    bool is_one_peer = message->peer < self->engine->size && message->peer != self->engine->rank;
    if (!is_one_peer && !(may_be_all_peers && message->peer == WS_ALL_PEERS)) return refuse(self);
    message->data = self->input.buf;
    message->length = self->input.len;
    self->outcome = &message->outcome;
    WITH_ENGINE(self->engine, ws_engine_transfer(engine, message, now));
    return (PyObject *)self;
}

static PyObject *post_message(Engine *self, PyObject *arguments, bool sends) {
    Operation *operation = new_operation(self), *after = NULL;
    if (!operation) return NULL;
    ws_message *message = &operation->message;
    if (!PyArg_ParseTuple(arguments, sends ? "I(KK)y*|O!" : "I(KK)w*|O!", &message->peer,
                          &message->key.words[0], &message->key.words[1], &operation->input,
                          &operation_type, &after) ||
        (after && !hold_reduction(operation, after)))
        return refuse(operation);
    message->is_receive = !sends;
    message->after = after ? &after->collective : NULL;
    return transfer(operation, sends);
}

static PyObject *engine_send(Engine *self, PyObject *arguments) {
    return post_message(self, arguments, true);
}

static PyObject *engine_expect(Engine *self, PyObject *arguments) {
    return post_message(self, arguments, false);
}

static PyObject *engine_match(Engine *self, PyObject *arguments) {
    Operation *operation = new_operation(self);
    if (!operation) return NULL;
    ws_message *message = &operation->message;
    if (!PyArg_ParseTuple(arguments, "IKw*w*", &message->peer, &message->key.words[0],
                          &operation->ordinals, &operation->input) ||
        self->size == 1 || (size_t)operation->ordinals.len != self->size * sizeof(uint64_t))
        return refuse(operation);
    message->is_receive = true;
    message->ordinals = operation->ordinals.buf;
    return transfer(operation, true);
}

/* The table of steps is in `input`, and `list` has the buffers that they work on. */
static bool read_steps(Operation *self, PyObject *list) {
    size_t count = PyList_GET_SIZE(list);
    if (self->plan.step_count > (size_t)self->input.len) return false;
    ws_plan_bounds *held = &self->held;
    *held = (ws_plan_bounds){calloc(count + 1, sizeof(Py_buffer)), 0, self->engine->rank,
                             self->engine->size};
    self->plan.steps = calloc(self->plan.step_count + 1, sizeof(ws_step));
    if (!held->buffers || !self->plan.steps) return PyErr_NoMemory();
    for (size_t i = 0; i < count; held->buffer_count = ++i)
        if (PyObject_GetBuffer(PyList_GET_ITEM(list, i), &held->buffers[i], PyBUF_SIMPLE))
            return false;
    return ws_plan_read(&self->plan, &self->input, held);
}

static PyObject *engine_follow(Engine *self, PyObject *arguments) {
    Operation *operation = new_operation(self), *after;
    if (!operation) return NULL;
    PyObject *buffers;
    if (!PyArg_ParseTuple(arguments, "y*nO!O!", &operation->input, &operation->plan.step_count,
                          &PyList_Type, &buffers, &operation_type, &after) ||
        !hold_reduction(operation, after))
        return refuse(operation);
    operation->plan.after = &after->collective;
    operation->plan.sum = &after->as_posted;
    if (!read_steps(operation, buffers)) return refuse(operation);
    operation->outcome = &operation->plan.outcome;
    WITH_ENGINE(self, ws_engine_follow(engine, &operation->plan, now));
    return (PyObject *)operation;
}

static PyObject *engine_suspect(Engine *self, PyObject *arguments) {
    PyObject *ranks;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &ranks)) return NULL;
    ws_ranks suspects = {0};
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(ranks); i++) {
        size_t rank = PyLong_AsSize_t(PyList_GET_ITEM(ranks, i));
        if (rank >= WS_MAX_RANKS) return PyErr_Format(PyExc_ValueError, "a rank is out of range");
        ws_ranks_add(&suspects, rank);
    }
    WITH_ENGINE(self, ws_engine_suspect(engine, &suspects, now));
    Py_RETURN_NONE;
}

static PyObject *engine_set_timeout(Engine *self, PyObject *timeout) {
    double seconds = PyFloat_AsDouble(timeout);
    if (PyErr_Occurred()) return NULL;
    WITH_ENGINE(self, ws_engine_set_timeout(engine, as_timeout(seconds)));
    Py_RETURN_NONE;
}

static PyObject *engine_mark_step(Engine *self, PyObject *Py_UNUSED(nothing)) {
    WITH_ENGINE(self, ws_engine_mark_step(engine));
    Py_RETURN_NONE;
}

static PyObject *engine_abort(Engine *self, PyObject *arguments) {
    unsigned cause = WS_ABORTED;
    if (!PyArg_ParseTuple(arguments, "|I", &cause)) return NULL;
    if (!cause || cause >= WS_CAUSE_COUNT) return PyErr_Format(PyExc_ValueError, "no such cause");
    WITH_ENGINE(self, ws_engine_abort(engine, cause, now));
    Py_RETURN_NONE;
}

static bool read_path(PyObject *number, unsigned *path) {
    if (!PyArg_Parse(number, "I", path)) return false;
    if (*path >= WS_ECHO_PATHS) PyErr_SetString(PyExc_ValueError, "the path is out of range");
    return *path < WS_ECHO_PATHS;
}

static PyObject *engine_send_echoes(Engine *self, PyObject *number) {
    unsigned path;
    if (!read_path(number, &path)) return NULL;
    WITH_ENGINE(self, ws_engine_send_echoes(engine, path, now));
    Py_RETURN_NONE;
}

static PyObject *engine_echoes(Engine *self, PyObject *number) {
    unsigned path;
    ws_echo_report echoes;
    if (!read_path(number, &path)) return NULL;
    WITH_ENGINE(self, echoes = ws_engine_echoes(engine, path));
    return Py_BuildValue("IINi", echoes.small, echoes.full, PyBool_FromLong(echoes.is_needless),
                         echoes.error);
}

static PyObject *engine_set_routes(Engine *self, PyObject *arguments) {
    const uint8_t *sites;
    Py_ssize_t site_count;
    PyObject *list;
    ws_server servers[WS_MAX_SERVERS];
    if (!PyArg_ParseTuple(arguments, "y#O!", &sites, &site_count, &PyList_Type, &list) ||
        !ws_read_servers(list, servers))
        return NULL;
    size_t count = PyList_GET_SIZE(list);
    bool is_set;
    WITH_ENGINE(self, is_set = ws_engine_set_routes(engine, sites, site_count, servers, count));
    if (!is_set) return PyErr_Format(PyExc_ValueError, "the routes do not fit the job");
    Py_RETURN_NONE;
}

static PyObject *engine_ping(Engine *self, PyObject *arguments) {
    unsigned node, mtu = 0;
    if (!PyArg_ParseTuple(arguments, "I|I", &node, &mtu)) return NULL;
    WITH_ENGINE(self, ws_engine_ping(engine, node, mtu, now));
    Py_RETURN_NONE;
}

static PyObject *engine_path(Engine *self, PyObject *number) {
    unsigned node;
    ws_path path;
    if (!PyArg_Parse(number, "I", &node)) return NULL;
    WITH_ENGINE(self, path = ws_engine_path(engine, node));
    double rtt = path.shortest_rtt == WS_NEVER ? INFINITY : (double)path.shortest_rtt / WS_SECOND;
    return Py_BuildValue("KdII", (unsigned long long)path.answers, rtt, path.largest_mtu, path.mtu);
}

static PyObject *engine_socket_error(Engine *self, PyObject *Py_UNUSED(nothing)) {
    int error;
    WITH_ENGINE(self, error = ws_engine_transport_error(engine));
    return PyLong_FromLong(error);
}

static PyObject *engine_close(Engine *self, PyObject *arguments) {
    int after_receives = false;
    if (!PyArg_ParseTuple(arguments, "|p", &after_receives)) return NULL;
    WITH_ENGINE(self, ws_engine_close(engine, after_receives, now));
    PyObject *closed = wait_for(self, NULL, INFINITY); /* The engine bounds its own wait. */
    ws_driver_stop(self->driver);
    return closed;
}

static PyObject *engine_failure(Engine *self, PyObject *Py_UNUSED(nothing)) {
    ws_failure failure;
    uint8_t absent[sizeof(ws_ranks)], late[sizeof(ws_ranks)];
    WITH_ENGINE(self, failure = *ws_engine_failure(engine));
    ws_store_set(absent, failure.absent.words, WS_MAX_RANKS / 64);
    ws_store_set(late, failure.late.words, WS_MAX_RANKS / 64);
    return Py_BuildValue("iIy#y#", failure.cause, failure.witness, absent,
                         (Py_ssize_t)sizeof absent, late, (Py_ssize_t)sizeof late);
}

static PyObject *engine_statistics(Engine *self, PyObject *Py_UNUSED(nothing)) {
    ws_statistics statistics;
    WITH_ENGINE(self, statistics = ws_engine_statistics(engine));
#define FORMAT(name) "sK"
#define ITEM(name) , #name, (unsigned long long)statistics.name
    return Py_BuildValue("{" WS_EACH_STATISTIC(FORMAT) "}" WS_EACH_STATISTIC(ITEM));
}

static PyObject *engine_take_vitals(Engine *self, PyObject *Py_UNUSED(nothing)) {
    return ws_read_vitals(self->driver, self->rank, self->size);
}

static bool read_shared_memory(PyObject *given, ws_shared_memory *shared) {
    PyObject *doorbells;
    if (!PyArg_Parse(given, "(iO!I)", &shared->memory, &PyTuple_Type, &doorbells,
                     &shared->own_seat))
        return false;
    if (PyTuple_GET_SIZE(doorbells) > WS_MOST_SEATS)
        return PyErr_Format(PyExc_ValueError, "there are too many doorbells");
    shared->seats = PyTuple_GET_SIZE(doorbells);
    for (unsigned seat = 0; seat < shared->seats; seat++)
        if (!PyArg_Parse(PyTuple_GET_ITEM(doorbells, seat), "i", &shared->doorbells[seat]))
            return false;
    return true;
}

static PyObject *engine_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"socket",        "rank",   "size",      "job",        "epoch",
                            "window",        "blocks", "timeout",   "congestion", "domains",
                            "shared_memory", "seats",  "directory", NULL};
    ws_config config = {0};
    ws_congestion_rule rule;
    int socket;
    double timeout;
    Py_ssize_t ranks = 0, seat_count = 0;
    PyObject *memory = Py_None, *directory = Py_None;
    ws_sharing sharing = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "iIIHIIId(Idd)|y#Oy#O", names, &socket,
                                     &config.rank, &config.size, &config.job, &config.epoch,
                                     &config.window, &config.blocks, &timeout, &rule.algorithm,
                                     &rule.gain_at_start, &rule.gain_at_end, &config.domains,
                                     &ranks, &memory, &sharing.seats, &seat_count, &directory) ||
        (directory != Py_None && !ws_read_directory(directory, &config)) ||
        (memory != Py_None && !read_shared_memory(memory, &sharing.memory)))
        return NULL;
    if (config.domains && ranks != config.size)
        return PyErr_Format(PyExc_ValueError, "each rank needs a domain");
    config.timeout = as_timeout(timeout);
    Engine *self = (Engine *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->rank = config.rank;
    self->size = config.size;
    self->forks = forks;
    sharing.count = seat_count;
    self->driver = ws_driver_start(&config, rule, socket, memory == Py_None ? NULL : &sharing);
    if (self->driver) return (PyObject *)self;
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF(self);
    return NULL;
}

static void engine_free(Engine *self) {
    if (self->driver && is_ours(self)) ws_driver_free(self->driver);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject engine_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "wiresum._engine.Engine",
    .tp_basicsize = sizeof(Engine),
    .tp_new = engine_new,
    .tp_dealloc = (destructor)engine_free,
    .tp_methods = (PyMethodDef[]){METHOD("reduce", engine_reduce, METH_VARARGS | METH_KEYWORDS),
                                  METHOD("send", engine_send, METH_VARARGS),
                                  METHOD("expect", engine_expect, METH_VARARGS),
                                  METHOD("match", engine_match, METH_VARARGS),
                                  METHOD("follow", engine_follow, METH_VARARGS),
                                  METHOD("suspect", engine_suspect, METH_VARARGS),
                                  METHOD("set_timeout", engine_set_timeout, METH_O),
                                  METHOD("mark_step", engine_mark_step, METH_NOARGS),
                                  METHOD("abort", engine_abort, METH_VARARGS),
                                  METHOD("send_echoes", engine_send_echoes, METH_O),
                                  METHOD("echoes", engine_echoes, METH_O),
                                  METHOD("set_routes", engine_set_routes, METH_VARARGS),
                                  METHOD("ping", engine_ping, METH_VARARGS),
                                  METHOD("path", engine_path, METH_O),
                                  METHOD("socket_error", engine_socket_error, METH_NOARGS),
                                  METHOD("close", engine_close, METH_VARARGS),
                                  METHOD("failure", engine_failure, METH_NOARGS),
                                  METHOD("statistics", engine_statistics, METH_NOARGS),
                                  METHOD("take_vitals", engine_take_vitals, METH_NOARGS),
                                  {0}},
};

static long lane_types(void) {
    long bits = 0;
    for (ws_type type = 0; type < WS_TYPE_COUNT; type++) bits |= ws_fits_lane(type) << type;
    return bits;
}

PyMODINIT_FUNC PyInit__engine(void) {
    static PyMethodDef functions[] = {METHOD("thread_times", ws_read_thread_times, METH_NOARGS),
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "wiresum._engine",
                                     .m_size = -1, .m_methods = functions};
    if (pthread_atfork(NULL, NULL, count_fork)) return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddType(module, &engine_type) || PyModule_AddType(module, &operation_type) ||
         PyModule_AddIntConstant(module, "LANE_TYPES", lane_types()) ||
         PyModule_AddIntConstant(module, "INLINE_BYTES", WS_INLINE_BYTES) ||
         PyModule_AddIntConstant(module, "FIRST_SERVER", WS_FIRST_SERVER) ||
         PyModule_AddIntConstant(module, "ALL_PEERS", WS_ALL_PEERS)))
        Py_CLEAR(module);
    return module;
}
