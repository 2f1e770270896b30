if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module NumPy)
if(NOT Python_FOUND OR Python_NumPy_VERSION VERSION_LESS 2)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs Python's headers, and NumPy 2.\n"
                        " sudo apt install python3-dev")
  endif()
  message(STATUS "Skipping the Python package: it needs Python 3.11 with its headers, and NumPy 2")
  return()
endif()

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(python_core MODULE ${extension_sources})
target_compile_definitions(python_core PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(python_core PRIVATE trijet Python::NumPy)
add_dependencies(python_core trijet-hdf5)
set_target_properties(python_core PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so
                                             C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  install(TARGETS python_core DESTINATION .)
  install(FILES _trijet_command.py DESTINATION ${SKBUILD_PLATLIB_DIR})
else()
  # Beside the package's sources, so that PYTHONPATH=python is enough.
  set_target_properties(python_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                               ${CMAKE_CURRENT_SOURCE_DIR}/trijet)
endif()
