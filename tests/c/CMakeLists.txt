pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support.c)
target_link_libraries(test_support PUBLIC trijet PkgConfig::CMOCKA)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

add_executable(run_cases run_cases.c)
target_link_libraries(run_cases test_support)
file(GLOB_RECURSE case_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests ../ir/*.txt)
foreach(file ${case_files})
  add_test(NAME ${file} COMMAND run_cases ${PROJECT_SOURCE_DIR}/tests/${file})
endforeach()
