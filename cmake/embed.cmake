# Writes OUTPUT: the files under ROOT/runtime as C strings, and a hash of all of trijet's sources.
file(GLOB_RECURSE embedded RELATIVE ${ROOT}/runtime ${ROOT}/runtime/*)
file(GLOB_RECURSE sources ${ROOT}/runtime/* ${ROOT}/src/* ${ROOT}/include/*)

set(code "const char *const tj_embedded_files[] = {\n")
foreach(path IN LISTS embedded)
  file(READ ${ROOT}/runtime/${path} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND code "    \"${path}\", \"${bytes}\",\n")
endforeach()

set(hashes "")
foreach(path IN LISTS sources)
  file(SHA256 ${path} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 build_id "${hashes}")
file(WRITE ${OUTPUT} "${code}    0};\nconst char tj_build_id[] = \"${build_id}\";\n")
