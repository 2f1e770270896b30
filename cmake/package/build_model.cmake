# The build step of trijet_add_model, which sets the variables. It runs in the binary folder.
cmake_policy(VERSION 3.20)

file(REMOVE_RECURSE ${folder})
# A compiler for no operating system cannot make the shared library, which this machine's then does.
if(system STREQUAL Generic)
  unset(ENV{CC})
  list(APPEND make "CC=${compiler}")
elseif(compiler)
  set(ENV{CC} "${compiler}")
endif()
execute_process(COMMAND ${command} --output=${folder} COMMAND_ERROR_IS_FATAL ANY)

# External data becomes a dependency through numbered links: the names come from the model, and
# make could read some as commands.
file(READ ${folder}/manifest.json manifest)
string(JSON names GET "${manifest}" external_data)
string(JSON count LENGTH "${names}")
cmake_path(GET model PARENT_PATH model_folder)
set(rule "${archive}: ${folder}.cmake") # with none at all, Ninja would build it every time
while(count GREATER 0)
  math(EXPR count "${count} - 1")
  string(JSON name GET "${names}" ${count})
  file(CREATE_LINK "${model_folder}/${name}" ${folder}/external-${count} SYMBOLIC)
  string(APPEND rule " ${folder}/external-${count}")
endwhile()
file(WRITE ${folder}.d "${rule}\n")

# The folder's Makefile is a build of its own, which takes no flags from the one around it.
foreach(variable MAKEFLAGS MFLAGS CFLAGS)
  unset(ENV{${variable}})
endforeach()
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
execute_process(COMMAND ${make} -s -j${cores} WORKING_DIRECTORY ${folder}
                COMMAND_ERROR_IS_FATAL ANY)
