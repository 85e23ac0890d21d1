if(NOT TARGET opdock_simd)
  return()
endif()
find_package(hwy CONFIG REQUIRED)

opdock_add_tests(simd
  epilogue_test.cpp fusion_test.cpp layouts_test.cpp sequences_test.cpp math_test.cpp
  quantized_test.cpp reductions_test.cpp)
opdock_add_tests(gemm
  gemm/cases_test.cpp gemm/draw.cpp gemm/layers_test.cpp gemm/model.cpp gemm/properties_test.cpp
  gemm/ring_test.cpp)
set_source_files_properties(gemm/model.cpp PROPERTIES COMPILE_OPTIONS -O2)
foreach(suite IN ITEMS simd_tests gemm_tests)
  target_link_libraries(${suite} PRIVATE hwy::hwy)
  add_dependencies(${suite} opdock_simd opdock_pool opdock_reference)
endforeach()

# The same cases and properties hold for oneDNN.
if(TARGET opdock_onednn)
  target_compile_definitions(gemm_tests PRIVATE OPDOCK_HAS_ONEDNN)
  add_dependencies(gemm_tests opdock_onednn)
endif()
