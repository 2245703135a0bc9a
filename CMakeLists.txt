cmake_minimum_required(VERSION 3.20)
project(iree_graft LANGUAGES C)

add_library(iree_graft_loader MODULE plugin/loader/loader.c)
target_compile_options(iree_graft_loader PRIVATE -Wall -Wextra)
target_link_libraries(iree_graft_loader PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS iree_graft_loader LIBRARY DESTINATION iree_graft)

# Beside the environment's bin/, where find_package looks once that is on the PATH.
if(SKBUILD)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(IREEGraftConfigVersion.cmake
    VERSION "${SKBUILD_PROJECT_VERSION}" COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
  install(FILES cmake/IREEGraftConfig.cmake "${PROJECT_BINARY_DIR}/IREEGraftConfigVersion.cmake"
    DESTINATION "${SKBUILD_DATA_DIR}/share/cmake/IREEGraft")
endif()

# `cmake --build <dir> --target check` runs the lit suite, with the environment that `make install` creates.
find_program(GRAFT_LIT lit HINTS "${PROJECT_SOURCE_DIR}/.venv/bin" DOC "The lit of an environment with iree-graft in it")
if(GRAFT_LIT)
  add_custom_target(check COMMAND "${GRAFT_LIT}" -sv "${PROJECT_SOURCE_DIR}/lit_tests" USES_TERMINAL VERBATIM)
else()
  add_custom_target(check
    COMMAND "${CMAKE_COMMAND}" -E echo "lit was not found: run `make install` and configure again, or set GRAFT_LIT"
    COMMAND "${CMAKE_COMMAND}" -E false
    VERBATIM)
endif()
