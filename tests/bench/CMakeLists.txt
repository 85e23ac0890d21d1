find_package(benchmark CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(opdock_bench STATIC bench.cpp data.cpp floors.cpp)
target_include_directories(opdock_bench PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(opdock_bench
  PUBLIC opdock::opdock
  PRIVATE benchmark::benchmark hwy::hwy OpenMP::OpenMP_CXX)

# All that the race needs.
add_custom_target(benchmarks)
foreach(plugin IN ITEMS reference pool simd onednn nn onnx)
  if(TARGET opdock_${plugin})
    add_dependencies(benchmarks opdock_${plugin})
  endif()
endforeach()

foreach(row IN ITEMS append broadcast cut identity mixed models plan reduce ring stack streams tiny)
  add_executable(${row}_bench ${row}.cpp)
  target_link_libraries(${row}_bench PRIVATE opdock_bench)
  add_dependencies(benchmarks ${row}_bench)
endforeach()
target_link_libraries(models_bench PRIVATE opdock_npy)
target_link_libraries(streams_bench PRIVATE opdock_npy)

add_executable(instructions instructions.c)
target_link_libraries(instructions PRIVATE opdock::opdock)
add_dependencies(benchmarks instructions)
