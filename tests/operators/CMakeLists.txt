opdock_add_tests(operators
  backends.cpp
  cases_test.cpp
  elementwise_steps.cpp
  errors_test.cpp
  indexing_test.cpp
  integers_test.cpp
  model.cpp
  movement_steps.cpp
  numeric_test.cpp
  pool_test.cpp
  program.cpp
  promotion_test.cpp
  property_test.cpp
  reduce_steps.cpp
  reference_test.cpp
  view_steps.cpp)

# The reader of CPU quotas is tried on made-up files.
target_link_libraries(operators_tests PRIVATE opdock_os)
add_dependencies(operators_tests opdock_pool)

if(TARGET opdock_simd)
  find_package(hwy CONFIG REQUIRED)
  target_link_libraries(operators_tests PRIVATE hwy::hwy)
  target_compile_definitions(operators_tests PRIVATE OPDOCK_HAS_SIMD)
endif()
if(TARGET opdock_onednn)
  target_compile_definitions(operators_tests PRIVATE OPDOCK_HAS_ONEDNN)
endif()
if(TARGET opdock_openmp)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_sources(operators_tests PRIVATE openmp_test.cpp)
  add_dependencies(operators_tests opdock_openmp)
  target_link_libraries(operators_tests PRIVATE OpenMP::OpenMP_CXX)
endif()
