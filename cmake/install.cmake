# What `cmake --install` and the wheel hold. Each part finds the others by relative paths, so an
# installation can be moved.
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
  set(CMAKE_INSTALL_BINDIR lib)
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(lib ${CMAKE_INSTALL_FULL_LIBDIR})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${lib})
set_target_properties(trijet_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(trijet-hdf5 PROPERTIES INSTALL_RPATH $ORIGIN)
# Libraries from outside the system's folders, such as conda's, stay where the build found them.
set_target_properties(trijet trijet_command trijet-hdf5 PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS trijet trijet_command)
install(TARGETS trijet-hdf5 DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/trijet TYPE INCLUDE)

# Writes cmake/trijet and pkgconfig into `folder`, for a trijet whose parts lie in the other three.
function(write_packages folder lib bin include)
  set(sources ${PROJECT_SOURCE_DIR}/cmake/package)
  set(package ${folder}/cmake/trijet)
  file(RELATIVE_PATH lib_to_command ${lib} ${bin}/trijet)
  file(RELATIVE_PATH lib_to_include ${lib} ${include})
  get_target_property(soversion trijet SOVERSION)
  configure_file(${sources}/trijet.pc.in ${folder}/pkgconfig/trijet.pc @ONLY)
  configure_file(${sources}/trijetConfig.cmake.in ${package}/trijetConfig.cmake @ONLY)
  configure_file(${sources}/add_model.cmake ${package} COPYONLY)
  configure_file(${sources}/build_model.cmake ${package} COPYONLY)
  # A host's trijet also serves a build for a processor of another width.
  write_basic_package_version_file(${package}/trijetConfigVersion.cmake
                                   COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
endfunction()

set(staged ${PROJECT_BINARY_DIR}/installed)
write_packages(${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}
               ${PROJECT_SOURCE_DIR}/include)
write_packages(${staged} ${lib} ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
install(DIRECTORY ${staged}/ TYPE LIB)

if(SKBUILD)
  set(signpost ${SKBUILD_DATA_DIR}/share/cmake/trijet)
  install(FILES cmake/package/signpost.cmake DESTINATION ${signpost} RENAME trijetConfig.cmake)
  install(FILES ${staged}/cmake/trijet/trijetConfigVersion.cmake DESTINATION ${signpost})
endif()
