find_package(GTest REQUIRED)

# One program for each folder. Code that they share is in support/.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC strop_engine GTest::gmock GTest::gtest_main)
target_compile_options(test_support PUBLIC -O0)

add_custom_target(cpp_tests)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH folder)
  if(NOT TARGET ${folder}_test)
    add_executable(${folder}_test)
    target_link_libraries(${folder}_test PRIVATE test_support)
    if(NOT folder MATCHES "^(session|kernels)$")  # They are built by themselves, for ThreadSanitizer and for ARM.
      target_link_libraries(${folder}_test PRIVATE strop_core)
    endif()
    add_dependencies(cpp_tests ${folder}_test)
    add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
  endif()
  target_sources(${folder}_test PRIVATE ${source})
endforeach()

# Only for emulated processors: natively, pytest runs the same cases.
add_executable(stored_cases EXCLUDE_FROM_ALL cases/stored_cases.cc)
target_link_libraries(stored_cases PRIVATE test_support)

# The kernels' trials again, on the CUDA back end. `make check-cuda` takes more of them.
if(TARGET emulator AND NOT STROP_SANITIZE)
  add_test(NAME cuda_emulated COMMAND kernels_test --gtest_brief=1)
  add_test(NAME cuda_compiled COMMAND kernels_test --gtest_brief=1)
  cmake_path(GET CUDA_INCLUDE PARENT_PATH toolkit)
  set(libraries STROP_CUDA_LIBRARIES=$<TARGET_FILE_DIR:emulator>:${toolkit}/lib64:${toolkit}/lib)
  set_tests_properties(cuda_emulated PROPERTIES ENVIRONMENT
                       "${libraries};CUDA_FORCE_PTX_JIT=1;XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache;STROP_GPU_TRIALS=40")
  set_tests_properties(cuda_compiled PROPERTIES ENVIRONMENT "${libraries};STROP_COMPILED_TRIALS=1000")
endif()
