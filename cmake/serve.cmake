# The server is a program of its own, so that protobuf, gRPC and OpenSSL stay out of the library and the Python module.
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED)
find_package(Protobuf REQUIRED)

# Compiles a .proto file into `target`. Its header is included by its bare name.
function(strop_add_proto target proto)
  cmake_path(GET proto STEM name)
  cmake_path(GET proto PARENT_PATH folder)
  set(out ${CMAKE_BINARY_DIR}/proto)
  file(MAKE_DIRECTORY ${out})
  add_custom_command(OUTPUT ${out}/${name}.pb.cc ${out}/${name}.pb.h DEPENDS ${proto}
                     COMMAND protobuf::protoc --cpp_out=${out} -I ${CMAKE_SOURCE_DIR}/${folder} ${name}.proto)
  target_sources(${target} PRIVATE ${out}/${name}.pb.cc ${out}/${name}.pb.h)
  target_include_directories(${target} SYSTEM PRIVATE ${out})
endfunction()

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/serve/*.cc)
# The options are in strop_core, and grpc.cmake adds its own folders.
list(FILTER server_sources EXCLUDE REGEX "/src/serve/(main\\.cc|options\\.cc|(grpc|client)/.*)$")
add_library(strop_server STATIC ${server_sources})
target_link_libraries(strop_server PUBLIC strop_core PRIVATE Boost::headers OpenSSL::SSL protobuf::libprotobuf)
strop_add_proto(strop_server src/serve/model_config.proto)

add_executable(strop-serve src/serve/main.cc)
target_link_libraries(strop-serve PRIVATE strop_server)
add_dependencies(strop strop-serve)
include(cmake/grpc.cmake)
