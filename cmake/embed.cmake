# Writes generated/OUTPUT, a list of `{"name", "text"},` for the files that match PATTERN, and lets SOURCE include it.
# NAME is the part of a file's path that names it: STEM or FILENAME.
function(strop_embed_files source output name pattern)
  file(GLOB paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${paths})
  foreach(path IN LISTS paths)
    cmake_path(GET path ${name} own_name)
    file(READ ${path} text)
    string(APPEND entries "{\"${own_name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${output} CONTENT "@entries@" @ONLY)
  set_source_files_properties(${source} PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
endfunction()
