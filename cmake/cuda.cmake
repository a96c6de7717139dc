# The library carries the text of its GPU kernels, and compiles them at run time. So a build needs no CUDA toolkit.
block()
  file(GLOB paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels/*.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  foreach(path IN LISTS paths)
    cmake_path(GET path FILENAME name)
    file(READ ${path} text)
    string(APPEND entries "{\"${name}\", R\"kernel(${text})kernel\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/cuda_headers.inc CONTENT "@entries@" @ONLY)
  set_source_files_properties(src/backends/cuda/driver/compiler.cc PROPERTIES INCLUDE_DIRECTORIES
                              ${PROJECT_BINARY_DIR}/generated)
endblock()

# NVTX is only headers. Without them, profilers get no ranges.
find_path(NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(NVTX_INCLUDE)
  set_source_files_properties(src/backends/cuda/run/nvtx.cc PROPERTIES COMPILE_DEFINITIONS STROP_NVTX COMPILE_OPTIONS
                              "-idirafter;${NVTX_INCLUDE}")
endif()
