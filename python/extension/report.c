/* A model's report. */
#include "extension.h"

#include <stdlib.h>

typedef struct {
    trijet_report_request request;
    char *html;
} draft;

static bool write_page(trijet_model *model, const trijet_array *inputs, const trijet_array *outputs,
                       void *context)
{
    (void)outputs;
    draft *d = context;
    d->request.model = model;
    d->request.inputs = inputs;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = trijet_report(&d->request, &d->html);
    PyEval_RestoreThread(paused);
    return !error || py_raise(error);
}

PyObject *py_report(PyObject *self, PyObject *arguments)
{
    PyObject *feeds;
    draft d = {0};
    if (!PyArg_ParseTuple(arguments, "Ody", &feeds, &d.request.seconds, &d.request.title))
        return NULL;
    bool has_feeds = PyDict_Check(feeds);
    PyObject *outputs = has_feeds ? py_run_with(self, feeds, write_page, &d) : NULL;
    bool is_written =
        has_feeds ? outputs != NULL : write_page(((py_model *)self)->model, NULL, NULL, &d);
    PyObject *page = is_written ? py_decoded(d.html) : NULL;
    Py_XDECREF(outputs);
    free(d.html);
    return page;
}
