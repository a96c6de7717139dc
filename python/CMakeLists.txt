find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB module_sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${module_sources})
target_link_libraries(_core PRIVATE strop_core Python::NumPy)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/strop)

add_executable(strop_launcher ../src/cli/entry/launcher.cc)
target_compile_definitions(strop_launcher
                           PRIVATE STROP_INTERPRETER="python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
target_link_options(strop_launcher PRIVATE LINKER:--as-needed)
set_target_properties(strop_launcher PROPERTIES OUTPUT_NAME strop RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/launcher)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
  install(TARGETS strop_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

# The build folder holds an importable package. Its files are links, so that an edit shows without a build.
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} strop/*.py strop/*.pyi
     strop/*.typed strop/*METADATA)
foreach(file IN LISTS package_files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/strop/bin)
foreach(program strop strop-serve)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${program} ${CMAKE_CURRENT_BINARY_DIR}/strop/bin/${program} SYMBOLIC)
endforeach()
