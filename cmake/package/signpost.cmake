# pip puts this file where find_package looks, beside the `trijet` command. The package itself lies
# within the Python package, whose place the command knows.
execute_process(
  COMMAND "${CMAKE_CURRENT_LIST_DIR}/../../../bin/trijet" --library-dir
  OUTPUT_VARIABLE _trijet_lib
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include("${_trijet_lib}/cmake/trijet/trijetConfig.cmake")
