/* The module, and making, saving and describing models. */
#include "extension.h"

PyObject *py_error, *py_lazy_input;

PyObject *py_decoded(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *py_raise(trijet_error *error)
{
    /* An interrupt also stops the C compiler, and is the real cause. */
    PyObject *message =
        PyErr_Occurred() || PyErr_CheckSignals() ? NULL : py_decoded(trijet_error_message(error));
    if (message)
        PyErr_SetObject(py_error, message);
    Py_XDECREF(message);
    trijet_error_free(error);
    return NULL;
}

PyObject *py_none_or_raise(trijet_error *error)
{
    return error ? py_raise(error) : PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

void py_free_object(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* A filter may turn the warning into an exception, which stays set. */
static void warn(void *unused, const char *message)
{
    (void)unused;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = PyErr_Occurred() ? NULL : py_decoded(message);
    if (text)
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%U", text);
    Py_XDECREF(text);
    PyGILState_Release(state);
}

static void dealloc(PyObject *self)
{
    py_release_calls((py_model *)self);
    trijet_free(((py_model *)self)->model);
    py_free_object(self);
}

PyObject *py_wrap_model(PyObject *type, trijet_model *model)
{
    /* Importing NumPy would turn a pending interrupt into an ImportError. */
    py_model *self =
        PyErr_CheckSignals() ? NULL : (py_model *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (!self) {
        trijet_free(model);
        return NULL;
    }
    self->model = model;
    trijet_on_model_warning(model, warn, NULL);
    if (py_prepare_calls(self))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static PyObject *load(PyObject *type, PyObject *arguments)
{
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "y", &folder))
        return NULL;
    trijet_model *model;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = trijet_load(folder, &model);
    PyEval_RestoreThread(paused);
    return error ? py_raise(error) : py_wrap_model(type, model);
}

static PyObject *save(PyObject *self, PyObject *arguments)
{
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "y", &folder))
        return NULL;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = trijet_save(((py_model *)self)->model, folder);
    PyEval_RestoreThread(paused);
    return py_none_or_raise(error);
}

static PyObject *manifest(PyObject *self, PyObject *unused)
{
    (void)unused;
    return py_decoded(trijet_explain(((py_model *)self)->model));
}

static PyObject *dtypes(PyObject *self, PyObject *unused)
{
    (void)unused;
    const py_model *model = (py_model *)self;
    int count = model->input_count + model->output_count;
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++)
        PyList_SetItem(list, i, Py_NewRef(model->dtypes[i]));
    return list;
}

static PyMethodDef methods[] = {
    {"run", py_run, METH_O,
     "run($self, feeds, /)\n--\n\nRun on a mapping from input names to arrays. Returns a list of "
     "new arrays."},
    {"_simulate", py_simulate, METH_VARARGS},
    {"_emulate", py_emulate, METH_VARARGS},
    {"_report", py_report, METH_VARARGS},
    {"_archive", py_archive, METH_VARARGS},
    {"_run_rows", py_run_rows, METH_VARARGS},
    {"_device", py_device, METH_NOARGS},
    {"_output_shapes", py_output_shapes, METH_O},
    {"_run_device", py_run_device, METH_VARARGS},
    {"_allocate", py_allocate, METH_O},
    {"_load", load, METH_VARARGS | METH_CLASS},
    {"_save", save, METH_VARARGS},
    {"_use_openmp", py_use_openmp, METH_NOARGS},
    {"_manifest", manifest, METH_NOARGS},
    {"_dtypes", dtypes, METH_NOARGS},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_call, py_call}, {Py_tp_methods, methods}, {Py_tp_dealloc, dealloc}, {0}};

static PyType_Spec model_spec = {
    "trijet._core.Model", sizeof(py_model), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

static PyObject *digest(PyObject *module, PyObject *contents)
{
    (void)module;
    Py_buffer buffer;
    if (PyObject_GetBuffer(contents, &buffer, PyBUF_SIMPLE) < 0)
        return NULL;
    uint64_t hash = tj_hash(buffer.buf, (size_t)buffer.len, 0);
    PyBuffer_Release(&buffer);
    return PyLong_FromUnsignedLongLong(hash);
}

static PyMethodDef functions[] = {{"project", py_project, METH_VARARGS},
                                  {"digest", digest, METH_O},
                                  {"run_alone", py_run_alone, METH_O},
                                  {"reuse_factors", py_reuse_factors, METH_VARARGS},
                                  {"from_dlpack", py_from_dlpack, METH_O},
                                  {"to_dlpack", py_to_dlpack, METH_VARARGS},
                                  {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "trijet._core", NULL, -1, functions};

/* Takes the type over. */
static bool add_type(PyObject *module, PyObject *type)
{
    bool added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return added;
}

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    py_error =
        module ? PyErr_NewExceptionWithDoc("trijet.Error", "Every refusal.", NULL, NULL) : NULL;
    py_lazy_input = py_error ? PyErr_NewException("trijet._core.LazyInput", py_error, NULL) : NULL;
    if (!py_lazy_input || PyModule_AddObjectRef(module, "LazyInput", py_lazy_input) < 0
        || PyModule_AddObjectRef(module, "Error", py_error) < 0
        || !add_type(module, PyType_FromSpec(&model_spec))
        || !add_type(module, py_new_compiler_type()) || !add_type(module, py_new_graph_type())
        || PyModule_AddStringConstant(module, "version", TRIJET_VERSION) < 0)
        Py_CLEAR(module);
    return module;
}
