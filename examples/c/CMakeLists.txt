#   cmake -S examples/c -B build-c -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-c
cmake_minimum_required(VERSION 3.16)
project(run_model LANGUAGES C)

find_package(strop 0.1 REQUIRED)

add_executable(run_model run_model.c)
target_compile_features(run_model PRIVATE c_std_99)
target_link_libraries(run_model PRIVATE strop::strop)
