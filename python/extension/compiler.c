/* trijet._core.Compiler: options, the registry, and compiling. */
#include "driver/compiler.h"

#include "base/json.h"
#include "driver/error.h"
#include "driver/pipeline.h"
#include "extension.h"

bool py_is_idle(const py_compiler *self)
{
    return !self->is_working || PyErr_Format(py_error, "the model is being converted right now");
}

PyThreadState *py_start_work(py_compiler *self)
{
    self->is_working = true;
    return PyEval_SaveThread();
}

void py_end_work(py_compiler *self, PyThreadState *paused)
{
    PyEval_RestoreThread(paused);
    self->is_working = false;
}

static void keep_warning(void *warnings, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = PyErr_Occurred() ? NULL : py_decoded(message);
    if (text)
        PyList_Append(warnings, text);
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

static void dealloc(PyObject *object)
{
    py_compiler *self = (py_compiler *)object;
    trijet_compiler_free(self->compiler);
    Py_XDECREF(self->warnings);
    Py_XDECREF(self->callbacks);
    py_free_object(object);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    PyObject *warnings;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &warnings))
        return NULL;
    py_compiler *self = (py_compiler *)PyType_GenericAlloc(type, 0);
    trijet_error *error = self ? trijet_compiler_new(&self->compiler) : NULL;
    if (!self || error || !(self->callbacks = PyList_New(0))) {
        Py_XDECREF((PyObject *)self);
        return error ? py_raise(error) : NULL;
    }
    self->warnings = Py_NewRef(warnings);
    trijet_on_warning(self->compiler, keep_warning, warnings);
    trijet_stop_when(self->compiler, is_interrupted, NULL);
    return (PyObject *)self;
}

/* (kind, name, value, data): see _core.pyi. */
static PyObject *set(PyObject *object, PyObject *arguments)
{
    trijet_compiler *compiler = ((py_compiler *)object)->compiler;
    const char *kind, *name, *value = "", *data = "";
    Py_ssize_t size = 0, data_size = 0;
    if (!PyArg_ParseTuple(arguments, "sy|y#y#", &kind, &name, &value, &size, &data, &data_size)
        || !py_is_idle((py_compiler *)object))
        return NULL;
    bool is_whole = !strcmp(kind, "integers");
    trijet_array array = {is_whole ? TRIJET_I64 : TRIJET_F64, (int)((size_t)size / sizeof(int64_t)),
                          .data = (void *)data};
    memcpy(array.dims, value, (size_t)size < sizeof array.dims ? (size_t)size : sizeof array.dims);
    if (!strcmp(kind, "plugin"))
        return py_none_or_raise(trijet_add_plugin(compiler, name));
    if (!strcmp(kind, "shape"))
        return py_none_or_raise(trijet_set_shape(compiler, name, array.rank, array.dims));
    if (!strcmp(kind, "option"))
        return py_none_or_raise(trijet_set_option(compiler, name, value));
    array.data = trijet_array_bytes(&array) == (size_t)data_size ? array.data : NULL;
    if (is_whole || !strcmp(kind, "reals"))
        return py_none_or_raise(trijet_set_constant(compiler, name, &array));
    return py_none_or_raise(trijet_add_samples(compiler, *name ? name : NULL, &array));
}

typedef struct {
    py_compiler *self;
    const char *text;   /* JSON: the change, and then the registry */
    PyObject *callback; /* of a pass */
    PyObject *result;
} change;

static const char *const *names_of(tj_arena *arena, const json_t *list)
{
    tj_strings names = {0};
    for (size_t i = 0; i <= json_array_size(list); i++)
        TJ_PUSH(arena, names, json_string_value(json_array_get(list, i)));
    return names.at;
}

static tj_attr option_of(tj_arena *arena, const char *name, const json_t *value)
{
    name = tj_format(arena, "%s", name);
    return json_is_string(value) ? TJ_TEXT(name, tj_format(arena, "%s", json_string_value(value)))
           : json_is_real(value) ? TJ_FLOAT(name, json_real_value(value))
                                 : TJ_INT(name, json_is_true(value) + json_integer_value(value));
}

static tj_status change_registry(tj_arena *scratch, void *argument)
{
    change *c = argument;
    tj_registry *registry = c->self->compiler->registry;
    const char *kind, *name;
    json_t *first = NULL, *second = NULL;
    if (json_unpack(tj_json_keep(scratch, json_loads(c->text, 0, NULL)), "[ssoo]", &kind, &name,
                    &first, &second))
        return tj_fail(scratch, "the names of passes and flows are strings");
    const char *member = json_is_string(first) ? json_string_value(first) : "";
    if (!strcmp(kind, "pass")) {
        tj_pass pass = py_make_pass(c->self, c->callback, json_is_true(first));
        pass.name = name;
        return tj_register_pass(registry, &pass, NULL);
    }
    if (!strcmp(kind, "flow"))
        return tj_register_flow(registry,
                                &(tj_flow){name, "Written in Python.", names_of(scratch, first),
                                           .required = names_of(scratch, second)},
                                NULL);
    if (!strcmp(kind, "option"))
        return tj_configure(registry, name, option_of(registry->arena, member, second));
    return !strcmp(kind, "add") ? tj_flow_add(registry, name, member, NULL)
                                : tj_flow_remove(registry, name, member);
}

static PyObject *enter(PyObject *object, PyObject *arguments)
{
    change c = {(py_compiler *)object};
    if (!PyArg_ParseTuple(arguments, "sO", &c.text, &c.callback) || !py_is_idle(c.self)
        || PyList_Append(c.self->callbacks, c.callback) < 0)
        return NULL;
    return py_none_or_raise(tj_enter(&c.self->compiler->arena, change_registry, &c));
}

static tj_status describe_registry(tj_arena *scratch, void *argument)
{
    change *c = argument;
    const json_t *all = tj_describe_registry(scratch, c->self->compiler->registry);
    c->result = py_decoded(tj_json_dump(scratch, all, 0));
    return TJ_OK;
}

static PyObject *registry(PyObject *object, PyObject *unused)
{
    (void)unused;
    change c = {(py_compiler *)object};
    trijet_error *error = py_is_idle(c.self) ? tj_enter(NULL, describe_registry, &c) : NULL;
    return error ? py_raise(error) : c.result;
}

static PyObject *compile(PyObject *object, PyObject *arguments)
{
    py_compiler *self = (py_compiler *)object;
    const char *source;
    Py_ssize_t size;
    int is_path;
    PyObject *type;
    if (!PyArg_ParseTuple(arguments, "O!y#p", &PyType_Type, &type, &source, &size, &is_path)
        || !py_is_idle(self))
        return NULL;
    trijet_model *model = NULL;
    PyThreadState *paused = py_start_work(self);
    trijet_error *error = is_path
                              ? trijet_compile(self->compiler, source, &model)
                              : trijet_compile_bytes(self->compiler, source, (size_t)size, &model);
    py_end_work(self, paused);
    return error ? py_raise(error) : py_wrap_model(type, model);
}

typedef struct {
    const trijet_compiler *compiler;
    const char *source;
    Py_ssize_t size;
    int is_path, wants_needs;
    PyObject *result;
} question;

static json_t *list_of(const tj_strings *names)
{
    json_t *list = json_array();
    for (int i = 0; i < names->count; i++)
        json_array_append_new(list, json_string(names->at[i]));
    return list;
}

static tj_status answer(tj_arena *scratch, void *argument)
{
    question *q = argument;
    tj_source source = {.bytes = {q->source, (size_t)q->size}};
    json_t *result;
    TJ_TRY(q->is_path ? tj_source_read(scratch, q->source, &source) : TJ_OK);
    if (q->wants_needs) {
        tj_onnx_needs needs = tj_find_needs(q->compiler, scratch, &source);
        result = tj_json_keep(scratch,
                              json_pack("[oo]", list_of(&needs.constants), list_of(&needs.shapes)));
    } else {
        TJ_TRY(tj_describe_source(q->compiler, scratch, &source, &result));
    }
    q->result = py_decoded(tj_json_dump(scratch, result, 0));
    return TJ_OK;
}

static PyObject *describe(PyObject *object, PyObject *arguments)
{
    question q = {((py_compiler *)object)->compiler};
    if (!PyArg_ParseTuple(arguments, "y#pp", &q.source, &q.size, &q.is_path, &q.wants_needs)
        || !py_is_idle((py_compiler *)object))
        return NULL;
    trijet_error *error = tj_enter(NULL, answer, &q);
    return error ? py_raise(error) : q.result;
}

PyObject *py_new_compiler_type(void)
{
    static PyMethodDef methods[] = {
        {"set", set, METH_VARARGS},
        {"enter", enter, METH_VARARGS},
        {"registry", registry, METH_NOARGS},
        {"compile", compile, METH_VARARGS},
        {"describe", describe, METH_VARARGS},
        {"open", py_open_graph, METH_VARARGS},
        {NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_new, create}, {Py_tp_methods, methods}, {Py_tp_dealloc, dealloc}, {0}};
    static PyType_Spec spec = {"trijet._core.Compiler", sizeof(py_compiler), 0, Py_TPFLAGS_DEFAULT,
                               slots};
    return PyType_FromSpec(&spec);
}
