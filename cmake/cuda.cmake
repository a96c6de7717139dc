# The library carries the text of its GPU kernels, and compiles them at run time. So a build needs no CUDA toolkit.
strop_embed_files(src/backends/cuda/driver/compiler.cc cuda_headers.inc FILENAME src/backends/cuda/kernels/*.cuh)

# NVTX is only headers. Without them, profilers get no ranges.
find_path(NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(NVTX_INCLUDE)
  set_source_files_properties(src/backends/cuda/run/nvtx.cc PROPERTIES COMPILE_DEFINITIONS STROP_NVTX COMPILE_OPTIONS
                              "-idirafter;${NVTX_INCLUDE}")
endif()
