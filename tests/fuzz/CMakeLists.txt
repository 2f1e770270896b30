# Every allocation of an arena gets a border that ASan watches. The back ends that no reader
# reaches are built plainly, which halves the time of the build.
set(checks -O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
           -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth)
target_compile_options(trijet PUBLIC ${checks})
target_compile_definitions(trijet PRIVATE TJ_FUZZING)
list(FILTER sources INCLUDE REGEX "/src/(tune|targets/cuda|targets/fpga/[a-z0-9]+)/")
set_source_files_properties(${sources} DIRECTORY ${PROJECT_SOURCE_DIR}
                            PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=all")

add_executable(fuzz readers.c mutations.c)
target_link_libraries(fuzz PRIVATE trijet -fsanitize=address,undefined,fuzzer)
target_link_options(trijet-hdf5 PRIVATE -fsanitize=address,undefined,fuzzer-no-link)
add_dependencies(fuzz trijet-hdf5)
set_source_files_properties(mutations.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
