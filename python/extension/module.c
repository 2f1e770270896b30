/* The module, and making, saving and describing models. */
#include "extension.h"

PyObject *py_error;

static PyObject *decoded(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *py_raise(trijet_error *error)
{
    /* An interrupt also stops the C compiler, and is the real cause. */
    PyObject *message =
        PyErr_Occurred() || PyErr_CheckSignals() ? NULL : decoded(trijet_error_message(error));
    if (message)
        PyErr_SetObject(py_error, message);
    Py_XDECREF(message);
    trijet_error_free(error);
    return NULL;
}

static void dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    py_release_calls((py_model *)self);
    trijet_free(((py_model *)self)->model);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* Takes the model over. */
static PyObject *wrap(PyObject *type, trijet_model *model)
{
    /* Importing NumPy would turn a pending interrupt into an ImportError. */
    py_model *self =
        PyErr_CheckSignals() ? NULL : (py_model *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (!self) {
        trijet_free(model);
        return NULL;
    }
    self->model = model;
    if (py_prepare_calls(self))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

/* One tuple of Model._compile's settings. */
static bool apply_setting(trijet_compiler *compiler, PyObject *setting)
{
    const char *kind, *name, *value = "";
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(setting, "sy|y#", &kind, &name, &value, &size))
        return false;
    int64_t dims[TRIJET_MAX_RANK] = {0};
    memcpy(dims, value, (size_t)size < sizeof dims ? (size_t)size : sizeof dims);
    trijet_error *error;
    if (!strcmp(kind, "plugin"))
        error = trijet_add_plugin(compiler, name);
    else if (!strcmp(kind, "shape"))
        error = trijet_set_shape(compiler, name, (int)((size_t)size / sizeof *dims), dims);
    else
        error = trijet_set_option(compiler, name, value);
    return !error || py_raise(error);
}

static void pass_warning(void *warnings, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = decoded(message);
    if (!text || PyList_Append(warnings, text) < 0)
        PyErr_Clear();
    Py_XDECREF(text);
    PyGILState_Release(state);
}

static int is_interrupted(void *unused)
{
    (void)unused;
    PyGILState_STATE state = PyGILState_Ensure();
    int raised = PyErr_CheckSignals();
    PyGILState_Release(state);
    return raised;
}

static PyObject *compile(PyObject *type, PyObject *arguments)
{
    const char *source;
    Py_ssize_t size;
    int is_path;
    PyObject *settings, *warnings;
    if (!PyArg_ParseTuple(arguments, "y#pO!O!", &source, &size, &is_path, &PyList_Type, &settings,
                          &PyList_Type, &warnings))
        return NULL;
    trijet_compiler *compiler;
    trijet_model *model = NULL;
    trijet_error *error = trijet_compiler_new(&compiler);
    bool ready = !error;
    for (Py_ssize_t i = 0; ready && i < PyList_Size(settings); i++)
        ready = apply_setting(compiler, PyList_GetItem(settings, i));
    if (ready) {
        trijet_on_warning(compiler, pass_warning, warnings);
        trijet_stop_when(compiler, is_interrupted, NULL);
        PyThreadState *paused = PyEval_SaveThread();
        error = is_path ? trijet_compile(compiler, source, &model)
                        : trijet_compile_bytes(compiler, source, (size_t)size, &model);
        PyEval_RestoreThread(paused);
    }
    trijet_compiler_free(compiler);
    return error ? py_raise(error) : model ? wrap(type, model) : NULL;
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
    return error ? py_raise(error) : wrap(type, model);
}

static PyObject *save(PyObject *self, PyObject *arguments)
{
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "y", &folder))
        return NULL;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = trijet_save(((py_model *)self)->model, folder);
    PyEval_RestoreThread(paused);
    return error ? py_raise(error) : Py_NewRef(Py_None);
}

static PyObject *manifest(PyObject *self, PyObject *unused)
{
    (void)unused;
    return decoded(trijet_explain(((py_model *)self)->model));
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
    {"_compile", compile, METH_VARARGS | METH_CLASS},
    {"_load", load, METH_VARARGS | METH_CLASS},
    {"_save", save, METH_VARARGS},
    {"_manifest", manifest, METH_NOARGS},
    {"_dtypes", dtypes, METH_NOARGS},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_call, py_call}, {Py_tp_methods, methods}, {Py_tp_dealloc, dealloc}, {0}};

static PyType_Spec model_spec = {
    "trijet._core.Model", sizeof(py_model), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "trijet._core", NULL, -1};

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&model_spec) : NULL;
    py_error =
        type ? PyErr_NewExceptionWithDoc("trijet.Error", "Every refusal.", NULL, NULL) : NULL;
    if (!py_error || PyModule_AddObjectRef(module, "Error", py_error) < 0
        || PyModule_AddObjectRef(module, "Model", type) < 0
        || PyModule_AddStringConstant(module, "version", TRIJET_VERSION) < 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
