# An installation can be moved as a whole. In a wheel, its prefix is the Python package's folder.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(strop PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS strop)
if(TARGET strop-serve)
  install(TARGETS strop-serve)
endif()
install(TARGETS strop_library EXPORT strop INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Plug-ins and scopes need nothing else: `cmake --install build --component headers`.
install(DIRECTORY include/strop TYPE INCLUDE COMPONENT headers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/strop)
install(EXPORT strop NAMESPACE strop:: FILE strop-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(package/strop-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/strop-config.cmake ${PROJECT_BINARY_DIR}/package/strop-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/strop.pc.in package/strop.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/strop.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
