/* The folder of an FPGA target: the target's project, the design as text, and the emulator. */
#ifndef TJ_DRIVER_PROJECT_H
#define TJ_DRIVER_PROJECT_H

#include "driver/compiler.h"
#include "driver/model.h"

/* Writes and builds in an empty folder. `product` comes as the emulator's, and ends up listing the
 * whole folder. */
tj_status tj_project_build(const trijet_compiler *compiler, const tj_graph *design,
                           const char *folder, tj_product_files *product);
/* Appends what a project depends on, beside the model and the options. */
tj_status tj_project_key(const trijet_compiler *compiler, tj_text *key);
/* FOLDER.tar.gz of a project that was just saved, if its configuration asks for that. */
tj_status tj_project_archive(tj_arena *arena, const tj_folder *folder, const char *path);

/* The vendor's tool, on a folder that trijet or hls4ml wrote. */
tj_status tj_project_synthesize(tj_arena *arena, const char *folder, tj_build_steps steps);
tj_status tj_project_report(tj_arena *arena, const char *folder, json_t **report);

/* trijet_simulate, on the project as it is now in `folder`; with null, on the model's own. */
trijet_error *tj_simulate_in(trijet_model *model, const char *folder, const trijet_array *inputs,
                             const trijet_array *outputs);

#endif
