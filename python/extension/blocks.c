/* Dask arrays. A block of one runs on one core, and a few rows at a time. */
#include "extension.h"

#include "driver/model.h"

PyObject *py_map_if_lazy(PyObject *model, PyObject *given, bool unwrap)
{
    if (!PyErr_ExceptionMatches(py_lazy_input))
        return NULL;
    PyErr_Clear();
    PyObject *module = PyImport_ImportModule("trijet._dask");
    PyObject *result =
        module ? PyObject_CallMethod(module, "map_model", "OOi", model, given, unwrap) : NULL;
    Py_XDECREF(module);
    return result;
}

PyObject *py_run_alone(PyObject *module, PyObject *is_alone)
{
    (void)module;
    tj_run_alone(is_alone == Py_True);
    return Py_NewRef(Py_None);
}

static trijet_error *run_rows(const py_model *self, trijet_array *arrays, const char *is_batched,
                              int64_t step)
{
    int count = self->input_count + self->output_count;
    trijet_error *error = NULL;
    for (int64_t left = arrays[count - 1].dims[0]; left > 0 && !error; left -= step) {
        for (int i = 0; i < count; i++)
            arrays[i].dims[0] = is_batched[i] ? tj_min(step, left) : arrays[i].dims[0];
        error = trijet_run(self->model, arrays, arrays + self->input_count);
        for (int i = 0; i < count; i++)
            if (is_batched[i])
                arrays[i].data = (char *)arrays[i].data + trijet_array_bytes(&arrays[i]);
    }
    return error;
}

PyObject *py_run_rows(PyObject *object, PyObject *arguments)
{
    const py_model *self = (py_model *)object;
    PyObject *list;
    const char *is_batched;
    Py_ssize_t count;
    long long step;
    if (!PyArg_ParseTuple(arguments, "Oy#L", &list, &is_batched, &count, &step))
        return NULL;
    if (count != self->input_count + self->output_count || !self->output_count || step < 1)
        return PyErr_Format(PyExc_ValueError, "the rows do not fit the model");
    trijet_array *arrays = py_parse_arrays(self, list, (int)count);
    if (!arrays)
        return NULL;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = run_rows(self, arrays, is_batched, step);
    PyEval_RestoreThread(paused);
    PyMem_Free(arrays);
    return py_none_or_raise(error);
}
