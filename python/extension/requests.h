/* What Python may ask of a graph. A request is a JSON list of its name and its arguments; a node is
 * a number, and a value is [node, result]. So Python holds no pointer, and none can go stale. */
#ifndef TRIJET_PYTHON_REQUESTS_H
#define TRIJET_PYTHON_REQUESTS_H

#include "base/files.h"
#include "driver/compiler.h"

typedef struct {
    const trijet_compiler *compiler;
    tj_module *module; /* null once it is gone */
    /* A model that is being converted: its layers of floats, and the design last made of them. */
    tj_graph *layers, *design;
    int layers_history; /* how many of the module's records belong to the layers */
    tj_graph *active;   /* the graph that a Python pass is being called on, or null */
    bool is_matching;   /* that pass may only look */
    bool is_broken;     /* a flow failed halfway */
    tj_nodes nodes;     /* by number */
    tj_table numbers;
    const char *weights_path; /* these two were read beside the model's own file */
    tj_strings external_files;
} py_session;

typedef struct {
    py_session *session;
    const char *text;
    tj_bytes data; /* doubles that come with the request, and then those of its answer */
    tj_arena *scratch;
    const json_t *arguments;
    json_t *answer; /* a new reference, or null */
} py_request;

int py_number_of(py_session *session, tj_node *node);
/* Sets `answer`, and then `text` to it as JSON. */
tj_status py_answer(tj_arena *scratch, py_request *request);

/* conversion.c: the requests that work on a whole model. */
tj_status py_make_layers(py_request *r), py_make_design(py_request *r), py_apply(py_request *r),
    py_generate_config(py_request *r), py_explain(py_request *r), py_design_text(py_request *r);
/* assessment.c: those that a sweep needs. */
tj_status py_list_companions(py_request *r), py_read_samples(py_request *r),
    py_evaluate(py_request *r), py_estimate(py_request *r);

#endif
