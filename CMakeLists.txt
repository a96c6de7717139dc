cmake_minimum_required(VERSION 3.25)
file(STRINGS src/base/version.h version REGEX kVersion)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(strop VERSION ${version} LANGUAGES CXX)

option(STROP_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(STROP_PYTHON "Build the Python module" ON)
option(STROP_FUZZ "Build the libFuzzer targets, with Clang" OFF)
set(STROP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(STROP_SANITIZE OR STROP_FUZZ OR CMAKE_CROSSCOMPILING)
  option(STROP_SERVER "Build strop-serve, which `strop serve` starts" OFF)
else()
  option(STROP_SERVER "Build strop-serve, which `strop serve` starts" ON)
endif()

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/base/*.cc src/graph/*.cc src/io/*.cc src/ops/*.cc
     src/rewrite/*.cc src/runtime/*.cc src/backends/*.cc src/plugins/*.cc src/session/*.cc)
add_library(strop_engine STATIC ${engine_sources})
target_include_directories(strop_engine PUBLIC src)
target_link_libraries(strop_engine PUBLIC strop_dependencies)
if(STROP_SANITIZE)
  # Optimised and instrumented, each takes minutes to compile. Their branches tell a fuzzer little.
  file(GLOB kernel_sources src/backends/cpu/kernels/*.cc)
  set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS
                              "-O0;$<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>")
endif()

# The engine, and the jobs that stand on it.
file(GLOB_RECURSE job_sources CONFIGURE_DEPENDS src/engines/*.cc src/verify/*.cc src/measure/*.cc src/optimize/*.cc
     src/blackbox/*.cc src/report/*.cc src/targets/*.cc src/split/*.cc src/quantize/*.cc src/tune/*.cc src/doctor/*.cc
     src/serve/options.cc)
add_library(strop_core STATIC ${job_sources})
target_link_libraries(strop_core PUBLIC strop_engine)
include(cmake/python_worker.cmake)
include(cmake/report_page.cmake)
include(cmake/plugins.cmake)
include(cmake/cuda.cmake)
include(cmake/shipped_targets.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
include(cmake/program.cmake)
if(STROP_SERVER)
  include(cmake/serve.cmake)
endif()
include(cmake/install.cmake)
if(STROP_PYTHON)
  add_subdirectory(python)
endif()
if(STROP_FUZZ)
  add_subdirectory(fuzz)
endif()
if(STROP_TESTS)
  enable_testing()
  add_subdirectory(tests/emulator)
  add_subdirectory(tests/cpp)
endif()
