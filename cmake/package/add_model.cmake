# trijet_add_model(<target> <model> [NAME name] [SHAPE input=1,2...] [THREADS n] [CPU set]
#                  [PRECISION type] [WEIGHTS file] [TUNING file] [PLUGIN file|target...]
#                  [OPTIONS word...] [DEPENDS file...])
#
# Compiles a model into a static library at build time, and links <target> with it. If there is no
# such target, <target> becomes the library. trijet's docs/c.md is the manual.
cmake_policy(VERSION 3.20)

# The command that runs the project's C compiler, as trijet's variable CC takes it.
function(_trijet_compiler result)
  set(words ${CMAKE_C_COMPILER} ${CMAKE_C_COMPILER_ARG1})
  if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILER_ID MATCHES Clang)
    list(APPEND words --target=${CMAKE_C_COMPILER_TARGET})
  endif()
  if(CMAKE_SYSROOT)
    list(APPEND words --sysroot=${CMAKE_SYSROOT})
  endif()
  if(CMAKE_CROSSCOMPILING)
    list(APPEND words ${CMAKE_C_FLAGS}) # a toolchain file chooses the ABI with them
  endif()
  list(JOIN words " " words)
  set(${result} "${words}" PARENT_SCOPE)
endfunction()

# Not target_link_libraries, which refuses to mix its two signatures on one target.
function(_trijet_link target library)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL INTERFACE_LIBRARY)
    set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES ${library})
  endif()
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES
                                                $<BUILD_INTERFACE:${library}>)
endfunction()

function(trijet_add_model target model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "NAME;THREADS;CPU;PRECISION;WEIGHTS;TUNING"
                        "SHAPE;PLUGIN;OPTIONS;DEPENDS")
  set(name model)
  if(DEFINED arg_NAME)
    set(name ${arg_NAME})
  endif()
  set(library ${target})
  if(TARGET ${target})
    set(library ${target}.${name})
  endif()

  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "trijet_add_model: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif(arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "trijet_add_model: ${arg_KEYWORDS_MISSING_VALUES} needs a value")
  elseif(NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    message(FATAL_ERROR "trijet_add_model: the NAME \"${name}\" is not a name in C")
  elseif(TARGET ${library})
    message(FATAL_ERROR "trijet_add_model: ${target} has a model \"${name}\": give each a NAME")
  elseif(model MATCHES "\\.json$" AND NOT arg_WEIGHTS)
    message(FATAL_ERROR "trijet_add_model: a Keras model in JSON needs WEIGHTS")
  elseif(CMAKE_CROSSCOMPILING AND NOT (arg_CPU AND CMAKE_C_COMPILER))
    message(FATAL_ERROR "trijet_add_model: cross-compiling needs CPU, and C among the languages")
  endif()
  find_program(TRIJET_MAKE NAMES gmake make NO_CMAKE_FIND_ROOT_PATH REQUIRED)

  cmake_path(ABSOLUTE_PATH model NORMALIZE)
  set(inputs "${model}" ${arg_DEPENDS})
  set(options ${arg_OPTIONS} --name=${name})
  foreach(option shape threads cpu precision weights tuning plugin)
    string(TOUPPER ${option} keyword)
    foreach(value IN LISTS arg_${keyword})
      if(option STREQUAL plugin AND TARGET "${value}")
        list(APPEND inputs ${value})
        set(value $<TARGET_FILE:${value}>)
      elseif(option MATCHES "weights|tuning|plugin")
        cmake_path(ABSOLUTE_PATH value NORMALIZE)
        list(APPEND inputs "${value}")
      endif()
      list(APPEND options "--${option}=${value}")
    endforeach()
  endforeach()

  set(relative trijet-models/${library})
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${relative}")
  set(archive "${folder}/lib${name}.a")
  set(weights "${folder}/${name}.weights")
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/build_model.cmake")
  _trijet_compiler(compiler)
  # A file, so that a change of options builds the model again under every generator.
  file(GENERATE OUTPUT "${folder}.cmake" CONTENT "\
set(command [==[$<TARGET_FILE:trijet::command>;compile;${model};${options}]==])
set(model [==[${model}]==])
set(compiler [==[${compiler}]==])
set(system [==[${CMAKE_SYSTEM_NAME}]==])
set(make [==[${TRIJET_MAKE};AR=${CMAKE_AR};lib${name}.a]==])
set(folder [==[${relative}]==])
set(archive [==[${relative}/lib${name}.a]==])
include([==[${script}]==])
")
  add_custom_command(
    OUTPUT "${archive}" "${folder}/${name}.h" "${weights}"
    COMMAND "${CMAKE_COMMAND}" -P "${folder}.cmake"
    DEPENDS ${inputs} "${folder}.cmake" "${script}" $<TARGET_FILE:trijet::trijet>
    DEPFILE "${folder}.d"
    COMMENT "Compiling the model ${name} of ${target}"
    VERBATIM)
  add_custom_target(${library}.compile DEPENDS "${archive}")

  string(TOUPPER ${name}_WEIGHTS_PATH macro)
  add_library(${library} INTERFACE)
  add_dependencies(${library} ${library}.compile)
  target_include_directories(${library} INTERFACE "${folder}")
  target_compile_definitions(${library} INTERFACE "${macro}=\"${weights}\"")
  target_link_libraries(${library} INTERFACE "${archive}" m $<$<PLATFORM_ID:Linux>:pthread>
                                             $<$<PLATFORM_ID:Linux>:${CMAKE_DL_LIBS}>)
  # The linker would silently take one of two models that share a name. This makes CMake refuse.
  set_target_properties(${library} PROPERTIES COMPATIBLE_INTERFACE_STRING TRIJET_NAME_${name}
                                              INTERFACE_TRIJET_NAME_${name} ${library})
  if(NOT library STREQUAL target)
    _trijet_link(${target} ${library})
  endif()
  set(${macro} "${weights}" PARENT_SCOPE)
endfunction()
