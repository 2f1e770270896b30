/* trijet._core.Graph, and the passes that call back into Python. */
#include "driver/design.h"
#include "driver/error.h"
#include "driver/pipeline.h"
#include "extension.h"
#include "requests.h"

struct py_graph {
    PyObject base;
    py_compiler *compiler;
    py_graph *next; /* of the compiler's */
    tj_arena arena; /* of a model that Python opened; else the module is a compilation's */
    py_session session;
};

static PyObject *graph_type;

static py_graph *new_graph(py_compiler *compiler, tj_module *module)
{
    py_graph *self = (py_graph *)PyType_GenericAlloc((PyTypeObject *)graph_type, 0);
    if (!self)
        return NULL;
    self->compiler = (py_compiler *)Py_NewRef((PyObject *)compiler);
    self->session = (py_session){compiler->compiler, module};
    self->next = compiler->graphs;
    return compiler->graphs = self;
}

static void dealloc(PyObject *object)
{
    py_graph *self = (py_graph *)object, **link = &self->compiler->graphs;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    tj_arena_release(&self->arena);
    Py_DECREF(self->compiler);
    py_free_object(object);
}

typedef struct {
    py_graph *graph;
    tj_source source;
} opening;

static tj_status open_source(tj_arena *scratch, void *argument)
{
    (void)scratch;
    opening *o = argument;
    py_session *s = &o->graph->session;
    tj_arena *arena = &o->graph->arena;
    if (o->source.path)
        TJ_TRY(tj_source_read(arena, o->source.path, &o->source));
    else
        o->source.bytes.data = tj_copy(arena, o->source.bytes.data, o->source.bytes.size);
    TJ_TRY(tj_import(s->compiler, arena, &o->source, &s->layers, &s->external_files));
    TJ_TRY(tj_weights_path(s->compiler, arena, &o->source, &s->weights_path));
    s->module = s->layers->module;
    s->design = tj_is_design(s->layers) ? s->layers : NULL;
    return TJ_OK;
}

PyObject *py_open_graph(PyObject *compiler, PyObject *arguments)
{
    const char *source;
    Py_ssize_t size;
    int is_path;
    if (!PyArg_ParseTuple(arguments, "y#p", &source, &size, &is_path)
        || !py_is_idle((py_compiler *)compiler))
        return NULL;
    opening o = {new_graph((py_compiler *)compiler, NULL),
                 {.path = is_path ? source : NULL, .bytes = {source, (size_t)size}}};
    if (!o.graph)
        return NULL;
    PyThreadState *paused = py_start_work(o.graph->compiler);
    trijet_error *error = tj_enter(&o.graph->arena, open_source, &o);
    py_end_work(o.graph->compiler, paused);
    if (!error)
        return (PyObject *)o.graph;
    Py_DECREF(o.graph);
    return py_raise(error);
}

typedef struct {
    py_request request;
    PyObject *result;
    PyThreadState *paused; /* null if the GIL is held */
    py_compiler *compiler;
} exchange;

static void resume(exchange *e)
{
    if (e->paused)
        py_end_work(e->compiler, e->paused);
    e->paused = NULL;
}

static tj_status answer(tj_arena *scratch, void *argument)
{
    exchange *e = argument;
    TJ_TRY(py_answer(scratch, &e->request));
    resume(e);
    e->result = Py_BuildValue("sy#", e->request.text, (const char *)e->request.data.data,
                              (Py_ssize_t)e->request.data.size);
    return TJ_OK;
}

static PyObject *ask(PyObject *object, PyObject *arguments)
{
    py_graph *self = (py_graph *)object;
    py_session *s = &self->session;
    exchange e = {{s}, .compiler = self->compiler};
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "sy#", &e.request.text, &e.request.data.data, &size))
        return NULL;
    e.request.data.size = (size_t)size;
    if (!s->module)
        return PyErr_Format(py_error, "the compilation that this graph belonged to is over");
    if (!s->active && !py_is_idle(self->compiler))
        return NULL;
    e.paused = s->active ? NULL : py_start_work(self->compiler);
    trijet_error *error = tj_enter(s->module->arena, answer, &e);
    resume(&e);
    return error ? py_raise(error) : e.result;
}

static void close_graph(void *graph)
{
    PyGILState_STATE state = PyGILState_Ensure();
    ((py_graph *)graph)->session.module = NULL;
    Py_DECREF((PyObject *)graph);
    PyGILState_Release(state);
}

static py_graph *graph_of(py_compiler *compiler, tj_module *module)
{
    py_graph *graph = compiler->graphs;
    while (graph && graph->session.module != module)
        graph = graph->next;
    if (!graph && (graph = new_graph(compiler, module)))
        tj_defer(module->arena, close_graph, graph);
    return graph;
}

typedef struct {
    py_compiler *compiler;
    PyObject *callback;
} python_pass;

/* 1 or 0 for what the callback returned, or -1 with its exception left set. */
static int call_back(tj_graph *graph, tj_node *node, bool is_matching)
{
    const python_pass *pass = graph->module->pass->data;
    while (graph->owner)
        graph = graph->owner->graph;
    PyGILState_STATE state = PyGILState_Ensure();
    py_graph *view = PyErr_Occurred() ? NULL : graph_of(pass->compiler, graph->module);
    int verdict = -1;
    if (view) {
        py_session *s = &view->session;
        int number = node ? py_number_of(s, node) : -1;
        s->active = graph;
        s->is_matching = is_matching;
        PyObject *result = PyObject_CallFunction(pass->callback, "Oiii", view, number, is_matching,
                                                 graph->module->history.count);
        s->active = NULL;
        s->is_matching = false;
        verdict = result ? result == Py_True : -1;
        Py_XDECREF(result);
    }
    PyGILState_Release(state);
    return verdict;
}

/* It cannot fail, so after an exception it leaves that to the transform. */
static bool match(const tj_node *node)
{
    bool is_operation = node->op != &tj_op_const && node->op != &tj_op_output;
    return is_operation && call_back(node->graph, (tj_node *)node, true) != 0;
}

static tj_status transform(tj_builder *b, tj_node *node)
{
    return call_back(b->graph, node, false) < 0 ? tj_fail(b->arena, "it raised an exception")
                                                : TJ_OK;
}

static tj_status transform_graph(tj_builder *b, tj_graph *graph)
{
    (void)graph;
    return transform(b, NULL);
}

tj_pass py_make_pass(py_compiler *compiler, PyObject *callback, bool is_on_graphs)
{
    python_pass data = {compiler, callback};
    tj_pass pass = {.summary = "Written in Python.",
                    .data = tj_copy(&compiler->compiler->arena, &data, sizeof data)};
    if (is_on_graphs) {
        pass.transform_graph = transform_graph;
    } else {
        pass.match = match;
        pass.transform = transform;
    }
    return pass;
}

PyObject *py_new_graph_type(void)
{
    static PyMethodDef methods[] = {{"ask", ask, METH_VARARGS}, {NULL}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, dealloc}, {0}};
    static PyType_Spec spec = {"trijet._core.Graph", sizeof(py_graph), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return Py_XNewRef(graph_type = PyType_FromSpec(&spec));
}
