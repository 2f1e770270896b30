# HDF5 is loaded when a Keras model is first read, by the name that linking would have recorded.
pkg_check_modules(HDF5 REQUIRED hdf5)
list(FILTER HDF5_LINK_LIBRARIES INCLUDE REGEX "libhdf5[^/]*\\.so")
list(GET HDF5_LINK_LIBRARIES 0 hdf5_library)
file(REAL_PATH ${hdf5_library} hdf5_library)
execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${hdf5_library} OUTPUT_VARIABLE hdf5_headers
                        COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "SONAME +([^\n]+)" hdf5_headers "${hdf5_headers}")
cmake_path(REPLACE_FILENAME hdf5_library ${CMAKE_MATCH_1})
target_include_directories(trijet SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS})
set_source_files_properties(src/import/keras/hdf5_library.c
                            PROPERTIES COMPILE_DEFINITIONS TJ_HDF5_LIBRARY="${hdf5_library}")
