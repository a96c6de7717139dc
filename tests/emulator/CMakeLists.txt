# A stand-in for NVIDIA's driver, which interprets PTX. It is compiled against NVIDIA's own header.
find_path(CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(NOT CUDA_INCLUDE OR CMAKE_CROSSCOMPILING)
  return()
endif()

file(GLOB emulator_sources CONFIGURE_DEPENDS *.cc)
add_library(emulator SHARED ${emulator_sources})
target_include_directories(emulator SYSTEM PRIVATE ${CUDA_INCLUDE})
target_link_libraries(emulator PRIVATE strop_dependencies)
target_compile_options(emulator PRIVATE -O3 -ffp-contract=off -fno-sanitize=all $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-march=x86-64-v3>)
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default)
target_link_options(emulator PRIVATE LINKER:-Bsymbolic)
