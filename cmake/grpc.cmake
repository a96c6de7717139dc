# The server's gRPC front end, and the client behind `strop bench --url`.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++ absl_synchronization)

file(GLOB wire_sources CONFIGURE_DEPENDS src/serve/grpc/*.cc src/serve/client/*.cc)
add_library(strop_wire STATIC ${wire_sources})
target_link_libraries(strop_wire PUBLIC strop_server PRIVATE PkgConfig::GRPC Boost::headers OpenSSL::SSL
                      protobuf::libprotobuf)
strop_add_proto(strop_wire src/serve/grpc/inference.proto)
# Optimised, it takes three times as long to compile, and the server's inference does not go through it.
set_source_files_properties(${CMAKE_BINARY_DIR}/proto/inference.pb.cc PROPERTIES COMPILE_OPTIONS -O0)

# The program has `strop bench` too, with its options.
target_sources(strop-serve PRIVATE src/cli/bench.cc src/cli/command.cc src/cli/handover.cc src/cli/options.cc
               src/cli/parse.cc)
target_link_libraries(strop-serve PRIVATE strop_wire PkgConfig::GRPC)
