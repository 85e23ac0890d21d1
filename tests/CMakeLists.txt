find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_library(opdock_test_support STATIC support/support.cpp)
target_include_directories(opdock_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opdock_test_support PUBLIC opdock::opdock GTest::gtest)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(opdock_test_support PUBLIC OPDOCK_EMULATOR="${CMAKE_CROSSCOMPILING_EMULATOR}")
endif()
string(COMPARE NOTEQUAL "${OPDOCK_SANITIZE}" "" is_sanitized)
# Tests spend their time in the library, and build much faster this way.
target_compile_options(opdock_test_support PUBLIC $<$<COMPILE_LANGUAGE:CXX>:$<IF:$<CXX_COMPILER_ID:GNU>,-Og,-O0>>)

# The suites that the preset `quick` builds and runs.
set(quick_suites core gemm graph operators simd)
add_custom_target(quick_tests)

function(opdock_add_tests name)
  add_executable(${name}_tests ${ARGN})
  target_link_libraries(${name}_tests PRIVATE opdock_test_support GTest::gtest_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${name})
  if(name IN_LIST quick_suites)
    add_dependencies(quick_tests ${name}_tests)
    # Discovery cannot pass on a list, so a script that runs after it sets both labels.
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}_labels.cmake)
    file(WRITE ${script}
      "set_tests_properties(\${${name}_tests_TESTS} PROPERTIES LABELS \"${name};quick\")\n")
    set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
  endif()
endfunction()

foreach(suite IN ITEMS plugins structure registry core operators simd onednn nn onnx faults cli
    check kit manual cuda fuzz compatibility embedded python)
  add_subdirectory(${suite})
endforeach()
