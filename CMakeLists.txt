cmake_minimum_required(VERSION 3.20)
file(STRINGS include/trijet/trijet.h version REGEX "define TRIJET_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(trijet VERSION ${version} LANGUAGES C)

option(TRIJET_PYTHON "Build the Python extension, if Python and NumPy are there" ON)
option(TRIJET_TESTS "Build the C tests" ON)
option(TRIJET_STATIC_HDF5 "Link HDF5 statically, which leaves out its network libraries" OFF)
option(TRIJET_FUZZ "Build for fuzzing, with Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Integers wrap in the interpreter as they do in generated code.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fwrapv -UNDEBUG)
# Constants fold to the same bits on every host.
add_compile_options(-ffp-contract=off)
add_compile_options(-fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE)

include(cmake/dependencies.cmake)

file(GLOB_RECURSE all_files CONFIGURE_DEPENDS src/* runtime/* include/*)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/(cli|import/keras/hdf5_reader)/")
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=embedded.c -P
          ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${all_files} cmake/embed.cmake
  VERBATIM)

add_library(trijet SHARED ${sources} runtime/cpu/rt-pool.c embedded.c)
target_include_directories(trijet PUBLIC include src runtime)
target_link_libraries(trijet PUBLIC PkgConfig::LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})
# Before 1.0, each minor version may change the binary interface.
set_target_properties(trijet PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
include(cmake/onnx.cmake)
include(cmake/hdf5.cmake)
# The emulator's kernels are loops over lanes, which must become vectors in every kind of build.
set_source_files_properties(src/targets/fpga/emulator/evaluate.c
                            PROPERTIES COMPILE_OPTIONS "-O2;-fopenmp-simd")

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(trijet_command ${cli_sources})
set_target_properties(trijet_command PROPERTIES OUTPUT_NAME trijet)
target_link_libraries(trijet_command PRIVATE trijet)
add_dependencies(trijet_command trijet-hdf5)
include(cmake/install.cmake)

add_executable(digits_demo examples/digits/demo.c)
target_link_libraries(digits_demo PRIVATE trijet)

if(TRIJET_PYTHON)
  add_subdirectory(python)
endif()
if(TRIJET_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
if(TRIJET_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
