find_package(Threads REQUIRED)

add_library(opdock SHARED
  allocator.cpp
  append.cpp
  block.cpp
  call.cpp
  context.cpp
  execute.cpp
  host_data.cpp
  launch.cpp
  ports.cpp
  queue.cpp
  record.cpp
  report.cpp
  runtime.cpp
  storage.cpp
  update.cpp
  values.cpp
  api/blocks.cpp
  api/plugins.cpp
  api/runtimes.cpp
  api/table.cpp
  api/tensors.cpp
  ops/elementwise.cpp
  ops/linear.cpp
  ops/movement.cpp
  ops/reduce.cpp
  ops/rules.cpp
  ops/slice.cpp
  ops/standard.cpp
  ops/views.cpp)
add_library(opdock::opdock ALIAS opdock)
target_link_libraries(opdock PUBLIC opdock::abi PRIVATE opdock_registry Threads::Threads)
set_target_properties(opdock PROPERTIES SOVERSION 1)
# Bound symbolically, two copies of the library in one process never call into each other.
target_link_options(opdock PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/libopdock.map
  LINKER:-Bsymbolic
  LINKER:-z,defs
  LINKER:-z,nodelete)
target_compile_options(opdock PRIVATE -fno-plt -fno-semantic-interposition)
