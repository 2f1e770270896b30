/* Running things on a written project: the C++ compiler, the design itself, and the vendor's tool.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/process.h"
#include "codegen/library.h"
#include "targets/fpga/hls/folder.h"

enum { QUOTED_LOG = 1000, STACK_BYTES = 1 << 30 };

const char *tj_hls_read_text(tj_arena *arena, const char *path)
{
    const char *text;
    return tj_read_text(arena, path, &text) ? NULL : text;
}

static const char *variable_in(tj_arena *arena, const char *script, const char *name)
{
    const char *start = tj_format(arena, "set %s \"", name), *found = strstr(script, start);
    if (!found)
        return NULL;
    found += strlen(start);
    return tj_copy(arena, found, strcspn(found, "\"\n"));
}

tj_status tj_hls_open_folder(tj_arena *arena, const char *path, tj_hls_folder *folder)
{
    const char *script = tj_hls_read_text(arena, tj_path(arena, path, "project.tcl"));
    if (!script || !(folder->name = variable_in(arena, script, "project_name")))
        return tj_fail(arena, "%s is no HLS project: it has no project.tcl that names one", path);
    const char *work = variable_in(arena, script, "project_dir");
    folder->work = tj_path(arena, path, work ? work : tj_format(arena, "%s_prj", folder->name));
    const char *backend = variable_in(arena, script, "backend");
    for (int i = 0; backend && i < TJ_COUNT(tj_hls_backend_names); i++) {
        folder->backend = (tj_hls_backend)i;
        if (!strcmp(backend, tj_hls_backend_names[i]))
            return TJ_OK;
    }
    return tj_fail(arena, "the project in %s is not for Vivado, Vitis or Catapult", path);
}

tj_status tj_hls_load(tj_arena *arena, const char *folder, tj_hls_library *library)
{
    tj_hls_folder project;
    const char *scratch;
    TJ_TRY(tj_hls_open_folder(arena, folder, &project));
    TJ_TRY(tj_temporary_folder(arena, NULL, &scratch));
    char *absolute = realpath(scratch, NULL);
    tj_library built = {.path = tj_path(arena, absolute ? absolute : scratch, "design.so")};
    free(absolute);
    TJ_TRY_IN(tj_run_command(arena, folder, TJ_NAMES("/bin/sh", "./build_lib.sh", built.path)),
              "running %s/build_lib.sh", folder);
    TJ_TRY(tj_read_file(arena, built.path, &built.contents));
    void *description;
    TJ_TRY(tj_library_load(arena, &built, "harness_library", &description));
    *library = *(const tj_hls_library *)description;
    return TJ_OK;
}

typedef struct {
    const tj_hls_library *library;
    int64_t samples;
    const double **inputs;
    double **outputs;
} simulation;

static void *run_samples(void *argument)
{
    const simulation *s = argument;
    const tj_hls_library *library = s->library;
    for (int64_t n = 0; n < s->samples; n++) {
        library->run(s->inputs, s->outputs);
        for (int i = 0; i < library->input_count; i++)
            s->inputs[i] += library->sizes[i];
        for (int i = 0; i < library->output_count; i++)
            s->outputs[i] += library->sizes[library->input_count + i];
    }
    return NULL;
}

/* The design keeps its tensors on the stack, so it gets a thread with a large one. */
void tj_hls_simulate(tj_arena *arena, const tj_hls_library *library, int64_t samples,
                     const double *const *inputs, double *const *outputs)
{
    simulation s = {library, samples};
    s.inputs = tj_copy(arena, (const void *)inputs, sizeof *inputs * (size_t)library->input_count);
    s.outputs =
        tj_copy(arena, (const void *)outputs, sizeof *outputs * (size_t)library->output_count);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&thread, &attributes, run_samples, &s) == 0)
        pthread_join(thread, NULL);
    else
        run_samples(&s);
    pthread_attr_destroy(&attributes);
}

static const char *end_of_log(tj_arena *arena, const char *path)
{
    const char *log = tj_hls_read_text(arena, path);
    size_t length = log ? strlen(log) : 0;
    if (length <= QUOTED_LOG)
        return log ? log : "";
    const char *line = strchr(log + length - QUOTED_LOG, '\n');
    return line ? line + 1 : "";
}

/* Runs a program in the folder. The shell only redirects: the words reach it as arguments. */
static tj_status run_logged(tj_arena *arena, const char *folder, const char *name,
                            const char *program, const char *const *words)
{
    if (!tj_run_command(arena, folder,
                        TJ_NAMES("/bin/sh", "-c", "exec \"$@\" >build.log 2>&1", "sh", program,
                                 words[0], words[1], words[2], words[3], words[4])))
        return TJ_OK;
    const char *log = tj_path(arena, folder, "build.log");
    return tj_fail(arena, "%s failed; %s ends:\n%s", name, log, end_of_log(arena, log));
}

static tj_status run_test_bench(tj_arena *arena, const char *folder)
{
    const char *script = tj_hls_read_text(arena, tj_path(arena, folder, "build_lib.sh"));
    if (!script || !strstr(script, "--test-bench"))
        return tj_fail(arena, "%s/build_lib.sh cannot run the test bench: write the project again",
                       folder);
    return run_logged(arena, folder, "the test bench", "/bin/sh",
                      (const char *const[5]){"./build_lib.sh", "--test-bench"});
}

tj_status tj_hls_build(tj_arena *arena, const char *folder, tj_build_steps steps)
{
    static const char *const tools[][6] = {
        [TJ_HLS_VIVADO] = {"vivado_hls", "-f", "build_prj.tcl"},
        [TJ_HLS_VITIS] = {"vitis-run", "--tcl", "build_prj.tcl", "--mode", "hls"},
        [TJ_HLS_CATAPULT] = {"catapult", "-product", "ultra", "-shell", "-f", "build_prj.tcl"},
    };
    tj_hls_folder project;
    TJ_TRY(tj_hls_open_folder(arena, folder, &project));
    const char *const *tool = tools[project.backend], *program = tj_find_program(arena, tool[0]);
    bool needs_vendor = steps.synth || steps.cosim || steps.validation || steps.export_ip
                        || steps.vsynth || steps.fifo_opt;
    if (!program && steps.csim && !needs_vendor)
        return run_test_bench(arena, folder);
    if (!program)
        return tj_fail(arena,
                       "building this project needs %s, which is not on the PATH; simulating its "
                       "C++ alone (-c) does not, and Backend in the configuration chooses the tool",
                       tool[0]);
    if (steps.fifo_opt)
        return tj_fail(arena,
                       "fifo_opt is not supported: FIFOs are sized as the project is written");
    tj_bytes options = tj_bytes_of(tj_format(
        arena,
        "array set opt {reset %d csim %d synth %d cosim %d validation %d export %d vsynth %d}\n",
        steps.reset, steps.csim, steps.synth, steps.cosim, steps.validation, steps.export_ip,
        steps.vsynth));
    TJ_TRY(tj_replace_file(arena, tj_path(arena, folder, "build_opt.tcl"), &options, 1));
    return run_logged(arena, folder, tool[0], program, tool + 1);
}

static tj_status simulate(tj_arena *arena, void **kept, const char *folder, int64_t samples,
                          const double *const *inputs, double *const *outputs)
{
    if (!*kept) {
        tj_hls_library library;
        TJ_TRY(tj_hls_load(arena, folder, &library));
        *kept = tj_copy(arena, &library, sizeof library);
    }
    tj_hls_simulate(arena, *kept, samples, inputs, outputs);
    return TJ_OK;
}

const tj_hardware tj_hls_hardware = {tj_hls_write, simulate, tj_hls_build, tj_hls_report};
