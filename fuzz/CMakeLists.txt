foreach(target model_file tensor_file run_model http_body)
  add_executable(fuzz_${target} ${target}.cc)
  target_link_libraries(fuzz_${target} PRIVATE strop_core)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_run_model PRIVATE mutate.cc)
# Only these, so that fuzzing needs none of the server's libraries.
target_sources(fuzz_http_body PRIVATE ../src/serve/protocol.cc ../src/serve/http/decode.cc ../src/serve/http/encode.cc
               ../src/serve/http/json_reader.cc)
