/* What only the models of FPGA targets do: simulating, tracing and counting overflows. */
#include "driver/error.h"
#include "driver/project.h"
#include "extension.h"
#include "targets/fpga/reuse.h"

static bool simulate(trijet_model *model, const trijet_array *inputs, const trijet_array *outputs,
                     void *folder)
{
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = tj_simulate_in(model, *(char *)folder ? folder : NULL, inputs, outputs);
    PyEval_RestoreThread(paused);
    return !error || py_raise(error);
}

PyObject *py_simulate(PyObject *self, PyObject *arguments)
{
    PyObject *feeds;
    char *folder;
    if (!PyArg_ParseTuple(arguments, "O!y", &PyDict_Type, &feeds, &folder))
        return NULL;
    return py_run_with(self, feeds, simulate, folder);
}

static bool append(PyObject *list, PyObject *item)
{
    bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

/* Adds (name, shape, bytearray of doubles) to a list. */
static double *add_trace(PyObject *list, const trijet_port *port, int64_t samples)
{
    trijet_array array = {TRIJET_F64, port->rank};
    memcpy(array.dims, port->dims, sizeof array.dims);
    array.dims[0] = samples;
    PyObject *shape = PyList_New(0);
    for (int axis = 0; shape && axis < array.rank; axis++)
        append(shape, PyLong_FromLongLong(array.dims[axis]));
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)trijet_array_bytes(&array));
    bool added = append(list, Py_BuildValue("NNN", py_decoded(port->name), shape, bytes));
    return added ? (double *)PyByteArray_AsString(bytes) : NULL;
}

/* `lists` holds one for the traces, or None, and one for the overflows. */
static bool emulate(trijet_model *model, const trijet_array *inputs, const trijet_array *outputs,
                    void *lists)
{
    PyObject *traced = ((PyObject **)lists)[0], *counted = ((PyObject **)lists)[1];
    int trace_count, watch_count;
    const trijet_port *ports = trijet_traces(model, &trace_count);
    const trijet_watch *watches = trijet_watches(model, &watch_count);
    int64_t *counts = PyMem_Calloc((size_t)watch_count + (size_t)trace_count, sizeof(int64_t));
    if (!counts)
        return PyErr_NoMemory();
    double **traces = (double **)(counts + watch_count);
    bool ok = true;
    for (int i = 0; ok && traced != Py_None && i < trace_count; i++)
        ok = (traces[i] = add_trace(traced, &ports[i], outputs->dims[0]));
    if (ok) {
        PyThreadState *paused = PyEval_SaveThread();
        trijet_error *error = trijet_emulate(model, inputs, outputs, counts, traces);
        PyEval_RestoreThread(paused);
        ok = !error || py_raise(error);
    }
    if (ok && traced != Py_None)
        tj_warn_of_overflows(model, counts);
    for (int i = 0; ok && i < watch_count; i++)
        ok = !counts[i]
             || append(counted, Py_BuildValue("NssL", py_decoded(watches[i].layer), watches[i].role,
                                              watches[i].type, (long long)counts[i]));
    PyMem_Free(counts);
    return ok;
}

PyObject *py_emulate(PyObject *self, PyObject *arguments)
{
    PyObject *feeds, *lists[2];
    if (!PyArg_ParseTuple(arguments, "O!OO!", &PyDict_Type, &feeds, &lists[0], &PyList_Type,
                          &lists[1]))
        return NULL;
    return py_run_with(self, feeds, emulate, (void *)lists);
}

static tj_status archive(tj_arena *scratch, void *argument)
{
    void *const *pair = argument;
    return tj_project_archive(scratch, &((const trijet_model *)pair[0])->folder, pair[1]);
}

PyObject *py_archive(PyObject *self, PyObject *arguments)
{
    void *pair[2] = {((py_model *)self)->model};
    if (!PyArg_ParseTuple(arguments, "y", &pair[1]))
        return NULL;
    return py_none_or_raise(tj_enter(NULL, archive, (void *)pair));
}

typedef struct {
    long long n_in, n_out;
    PyObject *list;
} factors_request;

static tj_status list_reuse_factors(tj_arena *arena, void *argument)
{
    const factors_request *r = argument;
    if (r->n_in < 1 || r->n_out < 1 || r->n_in > INT32_MAX || r->n_out > INT32_MAX)
        return tj_fail(arena, "sizes must be from 1 to %d", INT32_MAX);
    tj_factors valid = tj_valid_reuse_factors(arena, r->n_in, r->n_out);
    for (int i = 0; i < valid.count; i++) {
        PyObject *factor = PyLong_FromLongLong(valid.at[i]);
        bool is_added = factor && PyList_Append(r->list, factor) == 0;
        Py_XDECREF(factor);
        if (!is_added)
            return tj_fail(arena, "out of memory");
    }
    return TJ_OK;
}

PyObject *py_reuse_factors(PyObject *module, PyObject *arguments)
{
    (void)module;
    factors_request r;
    if (!PyArg_ParseTuple(arguments, "LL", &r.n_in, &r.n_out) || !(r.list = PyList_New(0)))
        return NULL;
    trijet_error *error = tj_enter(NULL, list_reuse_factors, &r);
    if (error)
        Py_DECREF(r.list);
    return error ? py_raise(error) : r.list;
}
