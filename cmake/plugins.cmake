# Only the loader of plug-ins reads their public header.
file(GLOB plugin_sources CONFIGURE_DEPENDS src/plugins/*.cc)
set_source_files_properties(${plugin_sources} PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(strop_engine PUBLIC ${CMAKE_DL_LIBS})
