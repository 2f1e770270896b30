cmake_minimum_required(VERSION 3.20)
project(trijet LANGUAGES C)

option(TRIJET_PYTHON "Build the Python extension, if Python and NumPy are there" ON)
option(TRIJET_TESTS "Build the C tests" ON)
option(TRIJET_FUZZ "Build for fuzzing, with Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Integers wrap in the interpreter as they do in generated code.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fwrapv -UNDEBUG)
add_compile_options(-fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET libprotobuf-c jansson libzip libxxhash
                  yaml-0.1)

file(GLOB_RECURSE all_files CONFIGURE_DEPENDS src/* runtime/* include/*)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/cli/")
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=embedded.c -P
          ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${all_files} cmake/embed.cmake)

add_library(trijet SHARED ${sources} runtime/cpu/rt-pool.c embedded.c)
target_include_directories(trijet PUBLIC include src runtime)
target_link_libraries(trijet PUBLIC PkgConfig::LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})
include(cmake/onnx.cmake)
include(cmake/hdf5.cmake)
# The emulator's kernels are loops over lanes, which must become vectors in every kind of build.
set_source_files_properties(src/targets/fpga/emulator/evaluate.c
                            PROPERTIES COMPILE_OPTIONS "-O2;-fopenmp-simd")

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(trijet_command ${cli_sources})
set_target_properties(trijet_command PROPERTIES OUTPUT_NAME trijet)
target_link_libraries(trijet_command PRIVATE trijet)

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
