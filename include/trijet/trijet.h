/* Compiling, loading and running models. docs/c.md is the guide.
 *
 * A function that can fail returns null on success, else an error that the caller frees. A compiler
 * serves one thread at a time; a model serves any number at once. */
#ifndef TRIJET_TRIJET_H
#define TRIJET_TRIJET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TRIJET_VERSION "0.1.0"

typedef struct trijet_error trijet_error;
typedef struct trijet_compiler trijet_compiler;
typedef struct trijet_model trijet_model;

const char *trijet_error_message(const trijet_error *error);
void trijet_error_free(trijet_error *error);

/* Compilers. */

trijet_error *trijet_compiler_new(trijet_compiler **compiler);
void trijet_compiler_free(trijet_compiler *compiler);

/* Sets an option by its name on the command line, such as "target", "threads", "config" or "tune"
 * ("0" or "1"). "config-text" is a configuration itself, in YAML or JSON. */
trijet_error *trijet_set_option(trijet_compiler *compiler, const char *name, const char *value);
/* Pins the sizes of an input. */
trijet_error *trijet_set_shape(trijet_compiler *compiler, const char *input, int rank,
                               const int64_t *dims);
/* Loads a plugin, or each one in a folder. */
trijet_error *trijet_add_plugin(trijet_compiler *compiler, const char *path);
/* For plugin.h. Once it is changed this way, the compiler does not use the cache. */
struct tj_registry *trijet_registry(trijet_compiler *compiler);

/* Both are called on the thread that compiles. */
void trijet_on_progress(trijet_compiler *compiler,
                        void (*report)(void *context, const char *stage, int done, int total),
                        void *context);
void trijet_on_warning(trijet_compiler *compiler, void (*warn)(void *context, const char *message),
                       void *context);
/* Tuning asks this between measurements, on the same thread. Nonzero ends it with an error. */
void trijet_stop_when(trijet_compiler *compiler, int (*should_stop)(void *context), void *context);

/* From an ONNX file, or the text IR in a file that ends in ".tj". */
trijet_error *trijet_compile(trijet_compiler *compiler, const char *path, trijet_model **model);
trijet_error *trijet_compile_bytes(trijet_compiler *compiler, const void *onnx, size_t size,
                                   trijet_model **model);
/* Saves the model without loading it, so it may be one for another machine. */
trijet_error *trijet_compile_to(trijet_compiler *compiler, const char *path, const char *folder);

/* Models. One does not depend on its compiler. */

/* A folder holds code that is run: load only those that you trust. */
trijet_error *trijet_load(const char *folder, trijet_model **model);
/* Replaces a model that is there, keeps other files, and changes nothing if it fails. */
trijet_error *trijet_save(const trijet_model *model, const char *folder);
void trijet_free(trijet_model *model);

typedef enum {
    TRIJET_F32,
    TRIJET_F64,
    TRIJET_F16,
    TRIJET_BF16,
    TRIJET_I8,
    TRIJET_I16,
    TRIJET_I32,
    TRIJET_I64,
    TRIJET_U8,
    TRIJET_U16,
    TRIJET_U32,
    TRIJET_U64,
    TRIJET_BOOL,
    /* Each of these takes a byte, with its bits at the low end. 13 is no type. */
    TRIJET_F8E4M3FN = 14,
    TRIJET_F8E4M3FNUZ,
    TRIJET_F8E5M2,
    TRIJET_F8E5M2FNUZ,
    TRIJET_F8E8M0,
    TRIJET_F6E2M3,
    TRIJET_F6E3M2,
    TRIJET_F4E2M1,
    TRIJET_I4,
    TRIJET_U4,
    TRIJET_I2,
    TRIJET_U2,
    TRIJET_DTYPE_COUNT,
} trijet_dtype;

/* As NumPy spells it: "float32". */
const char *trijet_dtype_name(trijet_dtype dtype);

enum { TRIJET_MAX_RANK = 16 };

/* An input or an output. */
typedef struct {
    const char *name;
    trijet_dtype dtype;
    int rank;
    int64_t dims[TRIJET_MAX_RANK];          /* -1 for a size that is known only in a run */
    const char *dim_names[TRIJET_MAX_RANK]; /* for those: its name, or a formula of such names */
} trijet_port;

/* What these return lasts as long as the model. */
const trijet_port *trijet_inputs(const trijet_model *model, int *count);
const trijet_port *trijet_outputs(const trijet_model *model, int *count);
/* The manifest, as JSON: kernels, flows, types and costs. */
const char *trijet_explain(const trijet_model *model);
/* The arithmetic in one run, for typical sizes where they vary. */
double trijet_flops(const trijet_model *model);
trijet_error *trijet_find_input(const trijet_model *model, const char *name, int *index);

/* Running. Arrays come in the order of the ports. */

typedef struct {
    trijet_dtype dtype;
    int rank;
    int64_t dims[TRIJET_MAX_RANK];
    void *data; /* row-major, without gaps, and aligned for its element type */
} trijet_array;

/* SIZE_MAX if no memory could hold it. */
size_t trijet_array_bytes(const trijet_array *array);
/* Whether an output has a size that depends on the inputs' data, so that only a run finds it. */
int trijet_has_late_outputs(const trijet_model *model);
/* Fills in all but the `data` of each output. A model with late outputs is run for this. */
trijet_error *trijet_output_shapes(trijet_model *model, const trijet_array *inputs,
                                   trijet_array *outputs);
/* Checks every type and shape, then writes the outputs, which must not overlap another array. */
trijet_error *trijet_run(trijet_model *model, const trijet_array *inputs,
                         const trijet_array *outputs);
/* The number of the GPU that holds the model; -1 if it is not for one. */
int trijet_device(const trijet_model *model);
/* The same for arrays in that GPU's memory. It puts the work on `stream`, a cudaStream_t or null,
 * and waits for it only if the model takes indices from its data, to report a wrong one. */
trijet_error *trijet_run_device(trijet_model *model, const trijet_array *inputs,
                                const trijet_array *outputs, void *stream);
/* Fills in the outputs whole. After a success, the caller passes each one's `data` to free(). */
trijet_error *trijet_run_allocating(trijet_model *model, const trijet_array *inputs,
                                    trijet_array *outputs);

/* A report: one HTML page that needs no other file. docs/report.md describes it. */
typedef struct {
    trijet_model *model;        /* or null, and */
    const char *folder;         /* a built model, which need not be able to run here */
    const trijet_array *inputs; /* to measure on; null for seeded ones */
    double seconds;             /* to spend on timing; with 0, nothing is timed */
    const char *title;          /* may be null */
} trijet_report_request;

/* After a success, the caller passes `*html` to free(). */
trijet_error *trijet_report(const trijet_report_request *request, char **html);

/* Copies a value for an input of an ONNX model, which then is no input. It is converted to the
 * input's type, and a list takes the input's declared shape. */
trijet_error *trijet_set_constant(trijet_compiler *compiler, const char *input,
                                  const trijet_array *value);

/* FPGA targets. */

/* Copies typical data for an input, with a sample at each place of the first axis. Those that are
 * given with a null name are for the inputs in order. */
trijet_error *trijet_add_samples(trijet_compiler *compiler, const char *input,
                                 const trijet_array *samples);
/* Hears of overflows in a run, and of files that a save moved into a backup, on the thread that
 * made the call. Set it before threads share the model. */
void trijet_on_model_warning(trijet_model *model, void (*warn)(void *context, const char *message),
                             void *context);
/* As trijet_run, but runs the written C++ or Verilog itself. The first call builds it. */
trijet_error *trijet_simulate(trijet_model *model, const trijet_array *inputs,
                              const trijet_array *outputs);

/* Emulators, which are the models of the FPGA targets. In every call, an input may have any type up
 * to TRIJET_BOOL, and a float output may be TRIJET_F32 or TRIJET_F64. Other models have no watches
 * and no traces. */

/* A place where overflows are counted. */
typedef struct {
    const char *layer, *role, *type; /* "fc1", "accum", "fixed<16,6,TRN,WRAP,0>" */
} trijet_watch;

const trijet_watch *trijet_watches(const trijet_model *model, int *count);
/* The results of the layers that were configured with Trace, named after them. */
const trijet_port *trijet_traces(const trijet_model *model, int *count);
/* trijet_run, which also sets a count of overflows for each watch, and fills an array for each
 * trace. `overflows`, `traces` and each of its entries may be null. */
trijet_error *trijet_emulate(trijet_model *model, const trijet_array *inputs,
                             const trijet_array *outputs, int64_t *overflows,
                             double *const *traces);

#ifdef __cplusplus
}
#endif

#endif
