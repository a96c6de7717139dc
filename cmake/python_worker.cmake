# The library carries the Python worker's text, so that it needs no installed package to start one.
set(worker_file ${PROJECT_SOURCE_DIR}/python/strop/worker.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${worker_file})
file(READ ${worker_file} worker_text)
file(CONFIGURE OUTPUT generated/python_worker.inc CONTENT "R\"python(@worker_text@)python\"\n" @ONLY)
set_source_files_properties(src/engines/worker.cc PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
