# The C headers for plug-ins and scopes. `cmake --install build --component headers` installs them alone.
file(GLOB plugin_sources CONFIGURE_DEPENDS src/plugins/*.cc)
set_source_files_properties(${plugin_sources} PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(strop_engine PUBLIC ${CMAKE_DL_LIBS})

if(SKBUILD)
  set(header_folder ${SKBUILD_DATA_DIR}/include/strop)
else()
  set(header_folder include/strop)
endif()
install(FILES include/strop/plugin.h include/strop/scope.h DESTINATION ${header_folder} COMPONENT headers)
