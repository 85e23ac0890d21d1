if(NOT TARGET saturator)
  return()
endif()

# Other vendors' products: one has a plugin of its own, and one cannot read models.
opdock_add_plugin(vendor ${PROJECT_SOURCE_DIR}/samples/plugins/tiny/tiny.c)
set_target_properties(opdock_vendor PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
opdock_add_embedded(lean_runtime PLUGINS simd onnx reference vendor)
opdock_add_embedded(bare_runtime PLUGINS reference)
add_saturator(lean lean_runtime)
add_saturator(bare bare_runtime)

# With the compiler's default visibility, as a careless host has it.
function(add_probe name runtime)
  add_library(${name} MODULE probe.cpp)
  target_link_libraries(${name} PRIVATE ${runtime})
  target_compile_options(${name} PRIVATE -Og)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} PREFIX "")
endfunction()
add_probe(full_probe opdock::embedded)
add_probe(lean_probe lean_runtime)

# It has no Opdock of its own.
add_executable(embedded_tests embedded_test.cpp)
target_link_libraries(embedded_tests PRIVATE GTest::gtest_main PkgConfig::sndfile ${CMAKE_DL_LIBS})
target_compile_options(embedded_tests PRIVATE -Og)
target_compile_definitions(embedded_tests PRIVATE
  HERE="${CMAKE_CURRENT_BINARY_DIR}" SAMPLE="${saturator_BINARY_DIR}/bundles")
add_dependencies(embedded_tests saturator lean bare full_probe lean_probe)
gtest_discover_tests(embedded_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS embedded)
