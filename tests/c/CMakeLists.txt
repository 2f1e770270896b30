pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support.c tile_rig.c emulator_rig.c)
target_link_libraries(test_support PUBLIC trijet PkgConfig::CMOCKA)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# These build C++ with the headers that this Python's hls4ml carries.
set_tests_properties(test_hls test_fixed_casts
                     PROPERTIES ENVIRONMENT "TRIJET_PYTHON=${Python_EXECUTABLE}")

add_executable(run_cases run_cases.c)
target_link_libraries(run_cases test_support)
file(GLOB_RECURSE case_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests ../ir/*.txt)
foreach(file ${case_files})
  add_test(NAME ${file} COMMAND run_cases ${PROJECT_SOURCE_DIR}/tests/${file})
endforeach()

add_library(example_plugin MODULE ${PROJECT_SOURCE_DIR}/examples/plugin/plugin.c)
target_link_libraries(example_plugin trijet)
add_dependencies(test_jet_kernels example_plugin)
target_compile_definitions(test_jet_kernels PRIVATE EXAMPLE_PLUGIN="$<TARGET_FILE:example_plugin>")

# The Python tests build these themselves. Here they get the compiler's warnings, and the linter.
add_library(cuda_helpers OBJECT ../cuda/mock_driver.c ../cuda/pick_configs.c ../cuda/streams.c)
target_link_libraries(cuda_helpers trijet)
target_include_directories(cuda_helpers PRIVATE ${PROJECT_SOURCE_DIR}/runtime/cpu)
target_compile_definitions(cuda_helpers PRIVATE RT_SIM_MAJOR=9 RT_SIM_MINOR=0)
