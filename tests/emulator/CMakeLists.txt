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

# Stand-ins for cuBLASLt and cuDNN, and a tool that prints NVTX ranges. One whose header is missing is built empty, so
# that the tests never find the real library in its place.
function(add_stand_in name source header)
  cmake_parse_arguments(PARSE_ARGV 3 arg "NEEDS_RUNTIME_HEADERS" "" "FILES")
  find_path(${name}_INCLUDE ${header} HINTS ${CUDA_INCLUDE})
  if(NOT ${name}_INCLUDE OR (arg_NEEDS_RUNTIME_HEADERS AND NOT EXISTS ${CUDA_INCLUDE}/crt/host_defines.h))
    set(source ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
    file(CONFIGURE OUTPUT ${source} CONTENT "")
    set(${name}_INCLUDE "")
  endif()
  add_library(${name} MODULE ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${${name}_INCLUDE} ${CUDA_INCLUDE})
  target_link_libraries(${name} PRIVATE strop_dependencies)
  target_compile_options(${name} PRIVATE -O2 -fno-sanitize=all -Wno-deprecated-declarations)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET default)
  foreach(file IN LISTS arg_FILES)
    add_custom_command(TARGET ${name} POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:${name}> ${file})
  endforeach()
  add_dependencies(emulator ${name})
endfunction()

add_stand_in(cublas_stand_in libraries/cublas.cc cublasLt.h NEEDS_RUNTIME_HEADERS
             FILES libcublasLt.so.13 libcublasLt.so.12)
add_stand_in(cudnn_stand_in libraries/cudnn.cc cudnn.h NEEDS_RUNTIME_HEADERS FILES libcudnn.so.9 libcudnn_graph.so.9)
add_stand_in(nvtx_printer libraries/nvtx.cc nvtx3/nvToolsExt.h)
