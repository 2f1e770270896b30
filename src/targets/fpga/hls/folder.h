/* A project that has been written, by trijet or by hls4ml. */
#ifndef TJ_TARGETS_FPGA_HLS_FOLDER_H
#define TJ_TARGETS_FPGA_HLS_FOLDER_H

#include "targets/fpga/hls/design.h"

typedef struct {
    tj_hls_backend backend;
    const char *name;
    const char *work; /* the path of the tool's own folder */
} tj_hls_folder;

tj_status tj_hls_open_folder(tj_arena *arena, const char *path, tj_hls_folder *folder);
/* A file's text; null if it cannot be read. */
const char *tj_hls_read_text(tj_arena *arena, const char *path);

#endif
