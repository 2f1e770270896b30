/* DLPack, and arrays on a GPU, which Python describes as (address, name of dtype, shape). */
#include "extension.h"

#include "driver/device.h"

/* DLPack's DLManagedTensor. */
typedef struct managed_tensor {
    void *data;
    int32_t device_type, device, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t offset;
    void *owner;
    void (*deleter)(struct managed_tensor *self);
} managed_tensor;

/* DLPackExchangeAPI, of major version 1. `view` fills in a tensor up to its `offset`. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export, *import;
    int (*view)(void *object, managed_tensor *tensor);
} exchange;

enum { DL_CPU = 1, DL_CUDA };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_BOOL = 6 };
static const char capsule_name[] = "dltensor";

static const uint8_t dlpack_types[TRIJET_DTYPE_COUNT][2] = {
    {DL_FLOAT, 32}, {DL_FLOAT, 64}, {DL_FLOAT, 16}, {DL_BFLOAT, 16}, {DL_INT, 8},
    {DL_INT, 16},   {DL_INT, 32},   {DL_INT, 64},   {DL_UINT, 8},    {DL_UINT, 16},
    {DL_UINT, 32},  {DL_UINT, 64},  {DL_BOOL, 8}};

static bool parse_array(PyObject *description, trijet_array *array)
{
    unsigned long long address;
    const char *dtype;
    PyObject *shape;
    if (!PyArg_ParseTuple(description, "KsO!", &address, &dtype, &PyTuple_Type, &shape))
        return false;
    *array =
        (trijet_array){.rank = (int)PyTuple_Size(shape),
                       .data = (void *)(uintptr_t)address}; // NOLINT(performance-no-int-to-ptr)
    while (array->dtype < TRIJET_DTYPE_COUNT - 1
           && strcmp(trijet_dtype_name(array->dtype), dtype) != 0)
        array->dtype++;
    for (int axis = 0; axis < array->rank && axis < TRIJET_MAX_RANK; axis++)
        array->dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred();
}

static PyObject *description_of(const trijet_array *array)
{
    PyObject *shape = PyTuple_New(array->rank);
    for (int axis = 0; shape && axis < array->rank; axis++)
        PyTuple_SetItem(shape, axis, PyLong_FromLongLong(array->dims[axis]));
    return Py_BuildValue("KsN", (unsigned long long)(uintptr_t)array->data,
                         trijet_dtype_name(array->dtype), shape);
}

trijet_array *py_parse_arrays(const py_model *self, PyObject *list, int count)
{
    trijet_array *arrays =
        PyMem_Calloc((size_t)self->input_count + (size_t)self->output_count + 1, sizeof *arrays);
    if (!arrays)
        return (trijet_array *)PyErr_NoMemory();
    for (int i = 0; i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        if (!item || !parse_array(item, &arrays[i])) {
            PyMem_Free(arrays);
            return NULL;
        }
    }
    return arrays;
}

PyObject *py_device(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(trijet_device(((py_model *)self)->model));
}

PyObject *py_output_shapes(PyObject *object, PyObject *inputs)
{
    const py_model *self = (py_model *)object;
    trijet_array *arrays = py_parse_arrays(self, inputs, self->input_count);
    if (!arrays)
        return NULL;
    trijet_error *error = trijet_output_shapes(self->model, arrays, arrays + self->input_count);
    PyObject *list = error ? py_raise(error) : PyList_New(self->output_count);
    for (int i = 0; list && i < self->output_count; i++)
        if (PyList_SetItem(list, i, description_of(&arrays[self->input_count + i]))
            || PyErr_Occurred())
            Py_CLEAR(list);
    PyMem_Free(arrays);
    return list;
}

PyObject *py_run_device(PyObject *object, PyObject *arguments)
{
    const py_model *self = (py_model *)object;
    PyObject *list, *stream;
    int waits;
    if (!PyArg_ParseTuple(arguments, "OOp", &list, &stream, &waits))
        return NULL;
    void *handle = PyLong_AsVoidPtr(stream);
    trijet_array *arrays =
        PyErr_Occurred() ? NULL
                         : py_parse_arrays(self, list, self->input_count + self->output_count);
    if (!arrays)
        return NULL;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = (waits ? tj_run_device_to_end : trijet_run_device)(
        self->model, arrays, arrays + self->input_count, handle);
    PyEval_RestoreThread(paused);
    PyMem_Free(arrays);
    return py_none_or_raise(error);
}

/* Device memory lives in a capsule, whose context is the model. */
static void release_memory(PyObject *capsule)
{
    py_model *owner = PyCapsule_GetContext(capsule);
    owner->model->device->release(owner->model->weights, PyCapsule_GetPointer(capsule, NULL));
    Py_DECREF(owner);
}

PyObject *py_allocate(PyObject *self, PyObject *description)
{
    const trijet_model *model = ((py_model *)self)->model;
    trijet_array array;
    if (!parse_array(description, &array))
        return NULL;
    int code = model->device->allocate(model->weights, trijet_array_bytes(&array), &array.data);
    if (code)
        return PyErr_Format(py_error, "%s", model->entry->message(code));
    PyObject *capsule = PyCapsule_New(array.data, NULL, release_memory);
    if (!capsule) {
        model->device->release(model->weights, array.data);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef(self));
    return Py_BuildValue("NN", capsule, description_of(&array));
}

static bool is_row_major(const managed_tensor *tensor)
{
    bool is_dense = true, is_empty = false;
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0 && tensor->strides;
         stride *= tensor->shape[axis--]) {
        is_dense &= tensor->shape[axis] == 1 || tensor->strides[axis] == stride;
        is_empty |= tensor->shape[axis] == 0;
    }
    return is_dense || is_empty;
}

/* Returns why no model can read the tensor where it lies, or null. */
static const char *read_tensor(const managed_tensor *tensor, trijet_array *array)
{
    array->rank = tensor->rank;
    array->data = (char *)tensor->data + tensor->offset;
    array->dtype = 0;
    while (array->dtype <= TRIJET_BOOL
           && (dlpack_types[array->dtype][0] != tensor->code
               || dlpack_types[array->dtype][1] != tensor->bits))
        array->dtype++;
    if (array->dtype > TRIJET_BOOL || tensor->lanes != 1)
        return "no model takes its type";
    if (array->rank > TRIJET_MAX_RANK)
        return "it has too many axes";
    for (int axis = 0; axis < array->rank; axis++)
        array->dims[axis] = tensor->shape[axis];
    return is_row_major(tensor) ? NULL : "it is not contiguous in row-major order";
}

PyObject *py_from_dlpack(PyObject *module, PyObject *capsule)
{
    (void)module;
    const managed_tensor *tensor = PyCapsule_GetPointer(capsule, capsule_name);
    if (!tensor)
        return NULL;
    trijet_array array;
    const char *trouble = read_tensor(tensor, &array);
    return trouble ? PyErr_Format(PyExc_BufferError, "%s", trouble) : description_of(&array);
}

static const exchange *exchange_of(PyObject *object)
{
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("__dlpack_c_exchange_api__")))
        return NULL;
    PyObject *capsule = PyObject_GetAttr((PyObject *)Py_TYPE(object), name);
    const exchange *table = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule); /* the table lasts as long as the process */
    return table && table->major == 1 && table->view ? table : NULL;
}

bool py_view_tensor(PyObject *object, trijet_dtype dtype, trijet_array *array)
{
    const exchange *table = exchange_of(object);
    managed_tensor tensor;
    if (!table || table->view(object, &tensor) != 0) {
        PyErr_Clear();
        return false;
    }
    return tensor.device_type == DL_CPU && !read_tensor(&tensor, array) && array->dtype == dtype
           && (uintptr_t)array->data % (tensor.bits / 8) == 0;
}

typedef struct {
    managed_tensor tensor;
    trijet_array array;
} export;

/* A consumer may call this on any thread. */
static void delete_export(managed_tensor *tensor)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)tensor->owner);
        PyGILState_Release(state);
    }
    free(tensor);
}

/* A consumer that has taken the tensor over renames the capsule. */
static void delete_if_unused(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, capsule_name))
        delete_export(PyCapsule_GetPointer(capsule, capsule_name));
}

PyObject *py_to_dlpack(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *owner, *description;
    trijet_array array;
    int device;
    if (!PyArg_ParseTuple(arguments, "OOi", &owner, &description, &device)
        || !parse_array(description, &array))
        return NULL;
    export *e = malloc(sizeof *e);
    if (!e)
        return PyErr_NoMemory();
    *e = (export){{array.data, DL_CUDA, device, array.rank, dlpack_types[array.dtype][0],
                   dlpack_types[array.dtype][1], 1, e->array.dims, NULL, 0, Py_NewRef(owner),
                   delete_export},
                  array};
    PyObject *capsule = PyCapsule_New(e, capsule_name, delete_if_unused);
    if (!capsule)
        delete_export(&e->tensor);
    return capsule;
}
