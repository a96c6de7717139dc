add_executable(strop ${cli_sources})
target_link_libraries(strop PRIVATE strop_core)
# CLI11 runs once, and optimising it would triple the time that this file takes to compile.
set_source_files_properties(src/cli/parse.cc PROPERTIES COMPILE_OPTIONS -O0)

if(SKBUILD)
  install(TARGETS strop DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS strop)
endif()
