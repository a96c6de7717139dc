# What find_package(strop) reads. It defines strop::strop, which needs no other package.
include(${CMAKE_CURRENT_LIST_DIR}/strop-targets.cmake)
