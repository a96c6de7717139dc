#   cmake -S examples/cpp -B build-cpp -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-cpp
cmake_minimum_required(VERSION 3.16)
project(classify LANGUAGES CXX)

find_package(strop 0.1 REQUIRED)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_17)
target_link_libraries(classify PRIVATE strop::strop)
