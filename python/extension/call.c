/* Calling a model. An array that is already as the model wants it costs a few comparisons. */
#include "extension.h"

#include <stdlib.h>

#include "driver/model.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

/* Under these, a run is shorter than handing the GIL to another thread and getting it back. */
enum { LITTLE_FLOPS = 200000, LITTLE_BYTES = 16384 };
enum { PORTS_ON_STACK = 8 };

static PyObject *dtype_of(const trijet_port *port)
{
    if (port->dtype == TRIJET_BF16 || port->dtype > TRIJET_BOOL) {
        PyObject *provider = PyImport_ImportModule("ml_dtypes");
        if (!provider)
            return PyErr_Format(py_error, "\"%s\" is %s, which needs: pip install ml_dtypes",
                                port->name, trijet_dtype_name(port->dtype));
        Py_DECREF(provider);
    }
    return PyObject_CallFunction((PyObject *)&PyArrayDescr_Type, "s",
                                 trijet_dtype_name(port->dtype));
}

static bool keep_fixed_shapes(py_model *self, const trijet_port *outputs)
{
    for (int i = 0; i < self->output_count; i++)
        for (int axis = 0; axis < outputs[i].rank; axis++)
            if (outputs[i].dims[axis] < 0)
                return true;
    if (!(self->outputs = PyMem_Calloc((size_t)self->output_count, sizeof *self->outputs)))
        return PyErr_NoMemory();
    for (int i = 0; i < self->output_count; i++) {
        self->outputs[i] = (trijet_array){outputs[i].dtype, outputs[i].rank};
        memcpy(self->outputs[i].dims, outputs[i].dims, sizeof outputs[i].dims);
    }
    return true;
}

bool py_prepare_calls(py_model *self)
{
    if (PyArray_ImportNumPyAPI() < 0) /* only now, so that importing trijet stays quick */
        return false;
    const trijet_port *outputs = trijet_outputs(self->model, &self->output_count);
    self->ports = trijet_inputs(self->model, &self->input_count);
    self->has_little_work = trijet_flops(self->model) < LITTLE_FLOPS;
    self->is_emulator = json_object_get(self->model->folder.manifest, "emulator");
    int inputs = self->input_count, ports = inputs + self->output_count;
    if (!(self->names = PyMem_Calloc((size_t)inputs + (size_t)ports, sizeof(PyObject *))))
        return PyErr_NoMemory();
    self->dtypes = self->names + inputs;
    for (int i = 0; i < inputs; i++)
        if (!(self->names[i] = PyUnicode_InternFromString(self->ports[i].name)))
            return false;
    for (int i = 0; i < ports; i++)
        if (!(self->dtypes[i] = dtype_of(i < inputs ? &self->ports[i] : &outputs[i - inputs])))
            return false;
    return keep_fixed_shapes(self, outputs);
}

void py_release_calls(py_model *self)
{
    for (int i = 0; self->names && i < 2 * self->input_count + self->output_count; i++)
        Py_XDECREF(self->names[i]);
    PyMem_Free(self->names);
    PyMem_Free(self->outputs);
}

/* The type of an array that as_input gave. */
static trijet_dtype type_given(const py_model *self, int i, PyObject *array)
{
    int number = self->is_emulator ? PyArray_TYPE((PyArrayObject *)array) : NPY_NOTYPE;
    return number == NPY_DOUBLE  ? TRIJET_F64
           : number == NPY_FLOAT ? TRIJET_F32
                                 : self->ports[i].dtype;
}

static bool is_ready(const py_model *self, int i, PyObject *given)
{
    return PyArray_CheckExact(given) && PyArray_ISCARRAY_RO((PyArrayObject *)given)
           && ((PyObject *)PyArray_DESCR((PyArrayObject *)given) == self->dtypes[i]
               || type_given(self, i, given) != self->ports[i].dtype);
}

/* Returns a new NumPy array. */
static PyObject *as_input(const py_model *self, int i, PyObject *given)
{
    PyObject *arrays = PyImport_ImportModule("trijet._arrays");
    PyObject *array = arrays
                          ? PyObject_CallMethod(arrays, "as_input", "OOOi", given, self->dtypes[i],
                                                self->names[i], self->is_emulator)
                          : NULL;
    Py_XDECREF(arrays);
    return array;
}

static void describe(PyArrayObject *from, trijet_dtype dtype, trijet_array *array)
{
    array->dtype = dtype;
    array->rank = PyArray_NDIM(from);
    array->data = PyArray_DATA(from);
    for (int axis = 0; axis < array->rank && axis < TRIJET_MAX_RANK; axis++)
        array->dims[axis] = PyArray_DIM(from, axis);
}

/* Takes the dtype over. */
static PyObject *new_output(PyObject *dtype, const trijet_array *shape)
{
    npy_intp dims[TRIJET_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        dims[axis] = shape->dims[axis];
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)dtype, shape->rank, dims, NULL,
                                NULL, 0, NULL);
}

/* Both lists have the inputs, then the outputs. The first `held` objects are owned. */
typedef struct {
    PyObject **objects;
    trijet_array *arrays;
    int held;
    bool has_doubles; /* an emulator was given some, and so returns them */
    py_runner runner; /* or null */
    void *context;
} frame;

/* The shapes are known only after the run, so its results are copied into arrays. */
static bool execute_late(py_model *self, frame *f)
{
    trijet_array *outputs = f->arrays + self->input_count;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = trijet_run_allocating(self->model, f->arrays, outputs);
    PyEval_RestoreThread(paused);
    if (error)
        return py_raise(error);
    bool is_sound = true;
    for (int i = 0; i < self->output_count; i++) {
        PyObject *array =
            is_sound ? new_output(Py_NewRef(self->dtypes[f->held]), &outputs[i]) : NULL;
        if ((is_sound = array)) {
            memcpy(PyArray_DATA((PyArrayObject *)array), outputs[i].data,
                   trijet_array_bytes(&outputs[i]));
            f->objects[f->held++] = array;
        }
        free(outputs[i].data);
    }
    return is_sound;
}

static bool execute(py_model *self, frame *f)
{
    if (!self->outputs && !f->runner && trijet_has_late_outputs(self->model))
        return execute_late(self, f);
    trijet_array *outputs = f->arrays + self->input_count;
    const trijet_array *shapes = self->outputs ? self->outputs : outputs;
    trijet_error *error =
        self->outputs ? NULL : trijet_output_shapes(self->model, f->arrays, outputs);
    if (error)
        return py_raise(error);
    for (int i = 0; i < self->output_count; i++, f->held++) {
        trijet_dtype dtype = self->model->signature.outputs[i].dtype;
        bool widens = f->has_doubles && dtype == TRIJET_F32;
        PyObject *type = widens ? (PyObject *)PyArray_DescrFromType(NPY_DOUBLE)
                                : Py_NewRef(self->dtypes[f->held]);
        if (!(f->objects[f->held] = new_output(type, &shapes[i])))
            return false;
        describe((PyArrayObject *)f->objects[f->held], widens ? TRIJET_F64 : dtype, &outputs[i]);
    }
    if (f->runner)
        return f->runner(self->model, f->arrays, outputs, f->context) && !PyErr_Occurred();
    bool is_short = self->has_little_work;
    for (int i = 0; i < f->held && is_short; i++)
        is_short = trijet_array_bytes(&f->arrays[i]) < LITTLE_BYTES;
    PyThreadState *paused = is_short ? NULL : PyEval_SaveThread();
    error = trijet_run(self->model, f->arrays, outputs);
    if (paused)
        PyEval_RestoreThread(paused);
    return error ? py_raise(error) != NULL : !self->is_emulator || !PyErr_Occurred();
}

/* Names the first key that is no input, or else the first input that is no key. */
static PyObject *refuse_names(const py_model *self, PyObject *feeds)
{
    PyObject *key;
    int index;
    for (Py_ssize_t at = 0, size; PyDict_Next(feeds, &at, &key, NULL);) {
        const char *name = PyUnicode_Check(key) ? PyUnicode_AsUTF8AndSize(key, &size) : NULL;
        if (!name || strlen(name) != (size_t)size) {
            PyErr_Clear();
            return PyErr_Format(py_error, "%R is not the name of an input", key);
        }
        trijet_error *error = trijet_find_input(self->model, name, &index);
        if (error)
            return py_raise(error);
    }
    for (int i = 0; i < self->input_count; i++)
        if (!PyDict_GetItem(feeds, self->names[i]))
            return PyErr_Format(py_error, "input \"%U\" is missing", self->names[i]);
    return PyErr_Format(py_error, "two keys name one input");
}

/* False if the input cannot be read where it lies. */
static bool view_input(const py_model *self, int i, frame *f)
{
    PyObject *given = f->objects[i];
    if (!PyArray_Check(given))
        return py_view_tensor(given, self->ports[i].dtype, &f->arrays[i]);
    trijet_dtype dtype = type_given(self, i, given);
    describe((PyArrayObject *)given, dtype, &f->arrays[i]);
    return is_ready(self, i, given);
}

static bool gather_inputs(const py_model *self, PyObject *given, bool by_name, frame *f)
{
    bool has_converted = false;
    for (int i = 0; i < self->input_count; i++) {
        PyObject *value =
            by_name ? PyDict_GetItemWithError(given, self->names[i]) : PyTuple_GetItem(given, i);
        if (!value)
            return !PyErr_Occurred() && refuse_names(self, given);
        f->objects[f->held++] = Py_NewRef(value);
        if (view_input(self, i, f))
            continue;
        PyObject *array = as_input(self, i, value);
        if (!array)
            return false;
        f->objects[i] = array;
        Py_DECREF(value);
        has_converted = true;
    }
    for (int i = 0; i < self->input_count; i++) {
        /* Converting one input may run code that changes another. */
        if (has_converted && !view_input(self, i, f) && !PyArray_Check(f->objects[i]))
            return PyErr_Format(py_error, "input \"%U\" changed during the call", self->names[i]);
        f->has_doubles |= f->arrays[i].dtype == TRIJET_F64 && self->ports[i].dtype != TRIJET_F64;
    }
    return true;
}

static PyObject *results(const py_model *self, const frame *f, bool unwrap)
{
    PyObject **outputs = f->objects + self->input_count;
    if (unwrap && self->output_count == 1)
        return Py_NewRef(*outputs);
    PyObject *list = PyList_New(self->output_count);
    for (int i = 0; list && i < self->output_count; i++)
        PyList_SetItem(list, i, Py_NewRef(outputs[i]));
    return list;
}

/* `given` is a dict or a tuple. */
static PyObject *invoke_in(frame f, py_model *self, PyObject *given, bool by_name, bool unwrap)
{
    if (by_name && PyDict_Size(given) != self->input_count)
        return refuse_names(self, given);
    PyObject *objects[PORTS_ON_STACK], *result = NULL;
    trijet_array arrays[PORTS_ON_STACK];
    f.objects = objects;
    f.arrays = arrays;
    size_t ports = (size_t)self->input_count + (size_t)self->output_count;
    if (ports > PORTS_ON_STACK) {
        if (!(f.arrays = PyMem_Malloc(ports * (sizeof(trijet_array) + sizeof(PyObject *)))))
            return PyErr_NoMemory();
        f.objects = (PyObject **)(f.arrays + ports);
    }
    if (gather_inputs(self, given, by_name, &f) && execute(self, &f))
        result = results(self, &f, unwrap);
    for (int i = 0; i < f.held; i++)
        Py_DECREF(f.objects[i]);
    if (f.arrays != arrays)
        PyMem_Free(f.arrays);
    return result;
}

static PyObject *invoke_on_host(py_model *self, PyObject *given, bool by_name, bool unwrap)
{
    PyObject *result = invoke_in((frame){0}, self, given, by_name, unwrap);
    return result ? result : py_map_if_lazy((PyObject *)self, given, unwrap);
}

/* Gives None if the inputs are not on a GPU, or not all there. */
static PyObject *invoke_on_device(py_model *self, PyObject *given, bool by_name)
{
    PyObject *names = PyList_New(0), *arrays = PyList_New(0), *outputs = NULL;
    bool is_whole = names && arrays && PyObject_Size(given) == self->input_count, has_other = false;
    for (int i = 0; is_whole && i < self->input_count; i++) {
        PyObject *array =
            by_name ? PyDict_GetItem(given, self->names[i]) : PyTuple_GetItem(given, i);
        is_whole = array && !PyList_Append(names, self->names[i]) && !PyList_Append(arrays, array);
        has_other |= is_whole && !PyArray_Check(array);
    }
    PyObject *module = is_whole && has_other ? PyImport_ImportModule("trijet._device") : NULL;
    if (module)
        outputs = PyObject_CallMethod(module, "run", "OOO", self, names, arrays);
    else if (!PyErr_Occurred())
        outputs = Py_NewRef(Py_None);
    Py_XDECREF(module);
    Py_XDECREF(names);
    Py_XDECREF(arrays);
    return outputs;
}

static PyObject *invoke(py_model *self, PyObject *given, bool by_name, bool unwrap)
{
    if (!self->model->device)
        return invoke_on_host(self, given, by_name, unwrap);
    PyObject *outputs = invoke_on_device(self, given, by_name), *result = NULL;
    if (outputs == Py_None)
        result = invoke_on_host(self, given, by_name, unwrap);
    else if (outputs)
        result =
            Py_XNewRef(unwrap && self->output_count == 1 ? PyList_GetItem(outputs, 0) : outputs);
    Py_XDECREF(outputs);
    return result;
}

PyObject *py_run_with(PyObject *self, PyObject *feeds, py_runner runner, void *context)
{
    return invoke_in((frame){.runner = runner, .context = context}, (py_model *)self, feeds, true,
                     false);
}

/* Copies a mapping, and adds values for the first inputs. */
static PyObject *invoke_merged(py_model *self, PyObject *mapping, PyObject *first, bool unwrap)
{
    PyObject *feeds = PyDict_New(), *result = NULL;
    bool merged = feeds && PyDict_Merge(feeds, mapping, 1) == 0;
    for (Py_ssize_t i = 0; merged && first && i < PyTuple_Size(first); i++)
        merged = PyDict_GetItem(feeds, self->names[i])
                     ? PyErr_Format(py_error, "input \"%U\" is given twice", self->names[i]) != NULL
                     : PyDict_SetItem(feeds, self->names[i], PyTuple_GetItem(first, i)) == 0;
    if (merged)
        result = invoke(self, feeds, true, unwrap);
    Py_XDECREF(feeds);
    return result;
}

PyObject *py_run(PyObject *self, PyObject *feeds)
{
    if (PyDict_CheckExact(feeds))
        return invoke((py_model *)self, feeds, true, false);
    if (!PyObject_HasAttrString(feeds, "keys"))
        return PyErr_Format(py_error, "run takes a mapping from input names to arrays, not %R",
                            Py_TYPE(feeds));
    return invoke_merged((py_model *)self, feeds, NULL, false);
}

PyObject *py_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    py_model *model = (py_model *)self;
    Py_ssize_t count = PyTuple_Size(arguments);
    if (count > model->input_count)
        return PyErr_Format(py_error, "%zd inputs were given, and the model takes %d", count,
                            model->input_count);
    if (keywords)
        return invoke_merged(model, keywords, arguments, true);
    if (count < model->input_count)
        return PyErr_Format(py_error, "input \"%U\" is missing", model->names[count]);
    return invoke(model, arguments, false, true);
}
