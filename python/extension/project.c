/* The module's functions for configurations and written projects. Each takes and gives JSON. */
#include "driver/project.h"

#include "driver/error.h"
#include "extension.h"
#include "import/config/config.h"

typedef struct {
    const char *name, *text; /* the text is YAML, or a path */
    int steps[8];
    char *answer;
} task;

static tj_status find_model(tj_arena *arena, const json_t *config, json_t **files)
{
    const char *model, *weights;
    TJ_TRY(tj_configuration_model(arena, config, &model, &weights));
    *files = tj_json_keep(arena, json_pack("[ss?]", model, weights));
    return TJ_OK;
}

static tj_status find_answer(tj_arena *arena, const task *t, json_t **answer)
{
    const int *s = t->steps;
    if (!strcmp(t->name, "read"))
        return tj_configuration_read(arena, t->text, answer);
    if (!strcmp(t->name, "build"))
        TJ_TRY(tj_project_synthesize(
            arena, t->text, (tj_build_steps){s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]}));
    if (!strcmp(t->name, "build") || !strcmp(t->name, "report"))
        return tj_project_report(arena, t->text, answer);
    TJ_TRY(tj_yaml_parse(arena, tj_bytes_of(t->text), answer));
    TJ_TRY_IN(tj_configuration_check(arena, *answer, NULL, answer), "the configuration");
    return !strcmp(t->name, "model") ? find_model(arena, *answer, answer) : TJ_OK;
}

static tj_status perform(tj_arena *scratch, void *argument)
{
    task *t = argument;
    json_t *answer = NULL;
    TJ_TRY(find_answer(scratch, t, &answer));
    t->answer = json_dumps(answer, JSON_ENCODE_ANY);
    return t->answer ? TJ_OK : tj_fail(scratch, "out of memory");
}

PyObject *py_project(PyObject *module, PyObject *arguments)
{
    (void)module;
    task t = {0};
    int *s = t.steps;
    if (!PyArg_ParseTuple(arguments, "sy|pppppppp", &t.name, &t.text, s, s + 1, s + 2, s + 3, s + 4,
                          s + 5, s + 6, s + 7))
        return NULL;
    PyThreadState *paused = PyEval_SaveThread();
    trijet_error *error = tj_enter(NULL, perform, &t);
    PyEval_RestoreThread(paused);
    PyObject *answer = error ? py_raise(error) : py_decoded(t.answer);
    free(t.answer);
    return answer;
}
