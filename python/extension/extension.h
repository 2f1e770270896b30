/* trijet._core: the C half of the Python package, built against the stable ABI. */
#ifndef TRIJET_PYTHON_EXTENSION_H
#define TRIJET_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <string.h>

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
} py_model;

/* module.c */

extern PyObject *py_error;
/* Raises trijet.Error, frees the error, and returns null. */
PyObject *py_raise(trijet_error *error);

/* call.c */

/* Fills in a model whose `model` is set. */
bool py_prepare_calls(py_model *self);
void py_release_calls(py_model *self);
PyObject *py_run(PyObject *self, PyObject *feeds);
PyObject *py_call(PyObject *self, PyObject *arguments, PyObject *keywords);

#endif
