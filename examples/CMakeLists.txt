# The example plug-ins. They need only Strop's installed headers:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.25)
project(strop_examples LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -fvisibility=hidden)

find_path(STROP_INCLUDE strop/plugin.h REQUIRED)
include_directories(${STROP_INCLUDE})

add_library(strop_snake MODULE custom_operator/snake.c)
target_link_libraries(strop_snake PRIVATE m)

find_library(DNNL dnnl REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(strop_onednn MODULE onednn/backend.cpp)
target_link_libraries(strop_onednn PRIVATE ${DNNL} OpenMP::OpenMP_CXX)
