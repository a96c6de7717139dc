# The shared library holds the C interface and the commands. The program only calls it.
file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cc)
add_library(strop_library SHARED ${api_sources} ${cli_sources})
add_library(strop::strop ALIAS strop_library)
target_include_directories(strop_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(strop_library PRIVATE strop_core)
set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
target_link_options(strop_library PRIVATE LINKER:--version-script=${exports})
set_target_properties(strop_library PROPERTIES OUTPUT_NAME strop EXPORT_NAME strop LINK_DEPENDS ${exports})
if(NOT SKBUILD)  # A wheel cannot hold the links.
  set_target_properties(strop_library PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
# CLI11 runs once, and optimising it would triple the time that this file takes to compile.
set_source_files_properties(src/cli/parse.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(strop src/cli/entry/program.cc)
target_include_directories(strop PRIVATE src)
target_link_libraries(strop PRIVATE strop_library)
