/* trijet._core: the C half of the Python package, built against the stable ABI. */
#ifndef TRIJET_PYTHON_EXTENSION_H
#define TRIJET_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <string.h>

#include "trijet/flow.h"
#include "trijet/trijet.h"

typedef struct {
    PyObject base;
    trijet_model *model;
    int input_count, output_count;
    const trijet_port *ports; /* of the inputs */
    PyObject **names;         /* of the inputs */
    PyObject **dtypes;        /* of the inputs, then of the outputs */
    trijet_array *outputs;    /* their shapes if they never change, else null */
    bool has_little_work;
    bool is_emulator; /* its float ports take float64 too, and a run may warn */
} py_model;

typedef struct py_graph py_graph;

typedef struct {
    PyObject base;
    trijet_compiler *compiler;
    PyObject *warnings, *callbacks; /* lists */
    py_graph *graphs;               /* those that are alive; each holds the compiler */
    bool is_working;                /* without the GIL */
} py_compiler;

/* module.c */

extern PyObject *py_error, *py_lazy_input;
/* Raises trijet.Error, frees the error, and returns null. */
PyObject *py_raise(trijet_error *error);
PyObject *py_none_or_raise(trijet_error *error);
PyObject *py_decoded(const char *text);
/* Takes the model over. */
PyObject *py_wrap_model(PyObject *type, trijet_model *model);
/* The end of every dealloc. */
void py_free_object(PyObject *self);

/* compiler.c */

PyObject *py_new_compiler_type(void);
/* Raises if it is not. */
bool py_is_idle(const py_compiler *self);
PyThreadState *py_start_work(py_compiler *self);
void py_end_work(py_compiler *self, PyThreadState *paused);

/* graph.c */

PyObject *py_new_graph_type(void);
PyObject *py_open_graph(PyObject *compiler, PyObject *arguments);
/* A pass without a name. The compiler must keep the callback alive. */
tj_pass py_make_pass(py_compiler *compiler, PyObject *callback, bool is_on_graphs);

/* project.c and emulator.c */

PyObject *py_reuse_factors(PyObject *module, PyObject *arguments);
PyObject *py_project(PyObject *module, PyObject *arguments);
PyObject *py_simulate(PyObject *self, PyObject *arguments);
PyObject *py_emulate(PyObject *self, PyObject *arguments);
PyObject *py_archive(PyObject *self, PyObject *arguments);

/* report.c */

PyObject *py_report(PyObject *self, PyObject *arguments);

/* device.c */

/* The inputs, then room for the outputs or those that follow in the list. The caller frees it. */
trijet_array *py_parse_arrays(const py_model *self, PyObject *list, int count);
PyObject *py_device(PyObject *self, PyObject *unused);
PyObject *py_output_shapes(PyObject *object, PyObject *inputs);
PyObject *py_run_device(PyObject *object, PyObject *arguments);
PyObject *py_allocate(PyObject *self, PyObject *description);
PyObject *py_from_dlpack(PyObject *module, PyObject *capsule);
/* Whether DLPack's C interface shows a dense, aligned array of this type on the CPU. Never raises.
 */
bool py_view_tensor(PyObject *object, trijet_dtype dtype, trijet_array *array);
PyObject *py_to_dlpack(PyObject *module, PyObject *arguments);

/* blocks.c */

/* After a call failed: if that was for a Dask array, the lazy result; else null. */
PyObject *py_map_if_lazy(PyObject *model, PyObject *given, bool unwrap);
PyObject *py_run_alone(PyObject *module, PyObject *is_alone);
PyObject *py_run_rows(PyObject *object, PyObject *arguments);

/* openmp.c */

PyObject *py_use_openmp(PyObject *self, PyObject *unused);

/* call.c */

/* Fills in a model whose `model` is set. */
bool py_prepare_calls(py_model *self);
void py_release_calls(py_model *self);
PyObject *py_run(PyObject *self, PyObject *feeds);
/* Takes the place of trijet_run, with the GIL held. It raises, and returns false. */
typedef bool (*py_runner)(trijet_model *model, const trijet_array *inputs,
                          const trijet_array *outputs, void *context);
PyObject *py_run_with(PyObject *self, PyObject *feeds, py_runner runner, void *context);
PyObject *py_call(PyObject *self, PyObject *arguments, PyObject *keywords);

#endif
