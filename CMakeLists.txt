cmake_minimum_required(VERSION 3.20)
project(iree_graft LANGUAGES C)

add_library(iree_graft_loader MODULE plugin/loader/loader.c)
target_compile_options(iree_graft_loader PRIVATE -Wall -Wextra)
target_link_libraries(iree_graft_loader PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS iree_graft_loader LIBRARY DESTINATION iree_graft)
