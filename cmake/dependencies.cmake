# Finds what the build needs. If anything is missing, prints the lines that install all of it.
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
find_program(PROTOC NAMES protoc-c protoc NAMES_PER_DIR)
find_program(PROTOC_GEN_C protoc-gen-c)

macro(need is_found apt conda)
  if(NOT ${is_found})
    list(APPEND missing_apt ${apt})
    list(APPEND missing_conda ${conda})
  endif()
endmacro()

macro(need_module module apt conda)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(probe_${module} QUIET ${module})
  endif()
  need(probe_${module}_FOUND ${apt} ${conda})
endmacro()

need(PKG_CONFIG_FOUND pkg-config pkg-config)
need(PROTOC protobuf-c-compiler protobuf-c)
need(PROTOC_GEN_C protobuf-c-compiler protobuf-c)
need_module(libprotobuf-c libprotobuf-c-dev protobuf-c)
need_module(jansson libjansson-dev jansson)
need_module(libzip libzip-dev libzip)
need_module(libxxhash libxxhash-dev xxhash)
need_module(yaml-0.1 libyaml-dev yaml)
need_module(hdf5 libhdf5-dev hdf5)
if(TRIJET_TESTS)
  need_module(cmocka libcmocka-dev cmocka)
endif()

if(missing_apt)
  list(REMOVE_DUPLICATES missing_apt)
  list(REMOVE_DUPLICATES missing_conda)
  list(JOIN missing_apt " " missing_apt)
  list(JOIN missing_conda " " missing_conda)
  # CMake wraps no line that starts with a space.
  message(FATAL_ERROR "Building trijet needs packages that are missing. Install them with one of:\n"
                      " sudo apt install ${missing_apt}\n"
                      " conda install -c conda-forge ${missing_conda}")
endif()
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET libprotobuf-c jansson libzip libxxhash
                  yaml-0.1)
