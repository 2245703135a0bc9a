# find_package(IREEGraft) gives graft_add_module. The file is installed in the Python environment that holds `graft`.

if(CMAKE_VERSION VERSION_LESS 3.20)  # the first with depfiles for Make
  set(IREEGraft_FOUND FALSE)
  set(IREEGraft_NOT_FOUND_MESSAGE "iree-graft needs CMake 3.20 or newer")
  return()
endif()

get_filename_component(IREEGraft_EXECUTABLE "${CMAKE_CURRENT_LIST_DIR}/../../../bin/graft" ABSOLUTE)

cmake_policy(PUSH)
cmake_policy(VERSION 3.20)

# graft_add_module(<target> MODEL <file> FLAGS <flag>... [RULES <rules>...] [KERNELS <file>...] [REQUIRE <rule>...]
#                  [TUNING <file>] [OUTPUT <file>] [DEPENDS <file or target>...])
#
# Inputs are relative to the source folder. The output is <target>.vmfb in the binary folder, and its path is in the
# target's GRAFT_OUTPUT property. Without RULES the `fast` pack applies.
function(graft_add_module target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;OUTPUT;TUNING" "RULES;KERNELS;REQUIRE;FLAGS;DEPENDS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "graft_add_module: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT DEFINED arg_MODEL OR NOT DEFINED arg_FLAGS)
    message(FATAL_ERROR "graft_add_module needs a MODEL, and FLAGS that name a device, as `graft devices` prints them")
  endif()
  if(NOT DEFINED arg_RULES)
    set(arg_RULES fast)
  endif()
  if(NOT DEFINED arg_OUTPUT)
    set(arg_OUTPUT "${target}.vmfb")
  endif()
  get_filename_component(output "${arg_OUTPUT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  get_filename_component(folder "${output}" DIRECTORY)
  get_filename_component(model "${arg_MODEL}" ABSOLUTE)
  list(TRANSFORM arg_RULES PREPEND "--graft-rules=")
  list(TRANSFORM arg_KERNELS PREPEND "--graft-kernels=")
  list(TRANSFORM arg_REQUIRE PREPEND "--graft-require=")
  list(TRANSFORM arg_TUNING PREPEND "--graft-tuning=")

  # It runs in the source folder: the model's name as given is in the module's debug information.
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${IREEGraft_EXECUTABLE}" compile "${arg_MODEL}" -o "${output}" "--graft-depfile=${output}.d"
            ${arg_RULES} ${arg_KERNELS} ${arg_REQUIRE} ${arg_TUNING} ${arg_FLAGS}
    DEPENDS "${model}" ${arg_DEPENDS}
    DEPFILE "${output}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling ${arg_MODEL} with iree-graft"
    VERBATIM)
  add_custom_target("${target}" ALL DEPENDS "${output}")
  set_target_properties("${target}" PROPERTIES GRAFT_OUTPUT "${output}")
endfunction()

cmake_policy(POP)
