#include "python/vitals.h"

#include <dirent.h>

#define MOST_PEERS 32
#define MOST_THREADS 512
#define PEERS_PINGED 4
#define COUNT(name, value) name, (unsigned long long)(value)

typedef struct {
    unsigned node;
    ws_path path;
} sender;

typedef struct {
    ws_time now;
    ws_vitals vitals;
    unsigned sender_count;
    sender senders[MOST_PEERS + WS_MAX_SERVERS];
} reading;

static void add_sender(reading *read, const ws_engine *engine, unsigned node) {
    ws_path path = ws_engine_path(engine, node);
    if (path.taken) read->senders[read->sender_count++] = (sender){node, path};
}

static double seconds(ws_time time) { return (double)time / WS_SECOND; }

/* Takes over `item`. After a failure the list is NULL, and stays so. */
static void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item)) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *list_spans(const ws_journal *journal) {
    PyObject *list = PyList_New(0);
    for (const ws_span *span = journal->spans; list && span < journal->spans + journal->count;
         span++)
        append(&list,
               Py_BuildValue("{sy#sKsdsdsd}", "signature", span->signature,
                             (Py_ssize_t)WS_SIGNATURE_BYTES, "calls",
                             (unsigned long long)span->calls, "began", seconds(span->began),
                             "agreed", seconds(span->agreed), "ended", seconds(span->ended)));
    return list;
}

static PyObject *describe_sender(const sender *from) {
    const ws_path *path = &from->path;
    ws_time delay = ws_later(path->latest_rtt - path->shortest_rtt, 0);
    return Py_BuildValue("{sIsKsKsKsd}", "node", from->node, COUNT("taken", path->taken),
                         COUNT("missed", path->missed), COUNT("answers", path->answers), "delay",
                         seconds(delay));
}

static PyObject *list_senders(const reading *read) {
    PyObject *list = PyList_New(0);
    for (unsigned i = 0; list && i < read->sender_count; i++)
        append(&list, describe_sender(&read->senders[i]));
    return list;
}

PyObject *ws_read_vitals(ws_driver *driver, unsigned rank, unsigned size) {
    reading *read = PyMem_Calloc(1, sizeof *read); /* Too large for the smallest stacks. */
    if (!read) return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    ws_engine *engine = ws_driver_enter(driver, &read->now);
    ws_engine_take_vitals(engine, &read->vitals, read->now);
    for (unsigned i = 1; i < size && read->sender_count < MOST_PEERS; i++)
        add_sender(read, engine, (rank + i) % size);
    /* The next report then says how long the queues on the way were. */
    for (unsigned i = 0;
         read->vitals.journal.is_moving && i < ws_smaller(read->sender_count, PEERS_PINGED); i++)
        ws_engine_ping(engine, read->senders[i].node, 0, read->now);
    for (unsigned i = 0; i < WS_MAX_SERVERS; i++) add_sender(read, engine, WS_FIRST_SERVER + i);
    ws_statistics counts = ws_engine_statistics(engine);
    ws_driver_leave(driver);
    PyEval_RestoreThread(thread);

    const ws_journal *journal = &read->vitals.journal;
    PyObject *vitals = Py_BuildValue(
        "{sdsdsdsdsNsKsKsKsKsKsKsKsKsKsKsNsN}", "clock", seconds(read->now), "calling",
        seconds(journal->calling), "moving", seconds(journal->moving), "round_trip",
        seconds(read->vitals.round_trip), "is_moving", PyBool_FromLong(journal->is_moving),
        COUNT("calls", read->vitals.calls), COUNT("packets_sent", counts.packets_sent),
        COUNT("packets_received", counts.packets_received), COUNT("bytes_sent", counts.bytes_sent),
        COUNT("bytes_received", counts.bytes_received), COUNT("bytes_shared", counts.bytes_shared),
        COUNT("chunks", counts.chunks_in_switch + counts.chunks_on_host),
        COUNT("chunks_in_switch", counts.chunks_in_switch),
        COUNT("repaired", counts.chunks_repaired), COUNT("resent", counts.retransmits), "spans",
        list_spans(journal), "senders", list_senders(read));
    PyMem_Free(read);
    return vitals;
}

/* In C, since Python would queue for the GIL again after each file. */
PyObject *ws_read_thread_times(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    struct {
        int id;
        long long ran, waited;
    } threads[MOST_THREADS];
    unsigned count = 0;
    PyThreadState *thread = PyEval_SaveThread();
    DIR *folder = opendir("/proc/self/task");
    for (struct dirent *entry; folder && count < MOST_THREADS && (entry = readdir(folder));) {
        char path[64];
        if (!(threads[count].id = atoi(entry->d_name))) continue;
        snprintf(path, sizeof path, "/proc/self/task/%d/schedstat", threads[count].id);
        FILE *file = fopen(path, "re");
        if (!file) continue;
        count += fscanf(file, "%lld %lld", &threads[count].ran, &threads[count].waited) == 2;
        fclose(file);
    }
    if (folder) closedir(folder);
    PyEval_RestoreThread(thread);

    PyObject *list = PyList_New(0);
    for (unsigned i = 0; list && i < count; i++)
        append(&list, Py_BuildValue("idd", threads[i].id, seconds(threads[i].ran),
                                    seconds(threads[i].waited)));
    return list;
}
