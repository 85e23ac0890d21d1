find_package(Threads REQUIRED)

add_library(opdock_checker OBJECT
  calls/elementwise.cpp calls/movement.cpp calls/quantized.cpp calls/sums.cpp calls/windows.cpp cases.cpp data.cpp
  gradients.cpp graphs.cpp inspect.cpp lab.cpp models.cpp operators.cpp probes.cpp report.cpp spaces.cpp
  spy.cpp supervisor.cpp)
# It builds much faster this way, and only the loops over elements are worth optimizing.
target_compile_options(opdock_checker PRIVATE -Og)
set_source_files_properties(data.cpp inspect.cpp probes.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(opdock_checker PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_link_libraries(opdock_checker PUBLIC
  opdock::opdock fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(opdock_checker PRIVATE opdock_toml)
