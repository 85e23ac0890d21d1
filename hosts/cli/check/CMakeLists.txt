find_package(Threads REQUIRED)

add_library(opdock_checker OBJECT
  cases.cpp data.cpp gradients.cpp graphs.cpp inspect.cpp lab.cpp operators.cpp probes.cpp
  report.cpp spaces.cpp spy.cpp supervisor.cpp)
target_include_directories(opdock_checker PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_link_libraries(opdock_checker PUBLIC
  opdock::opdock fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
# Only data.cpp and inspect.cpp loop over elements. The rest build much faster this way.
set_source_files_properties(
  cases.cpp gradients.cpp graphs.cpp lab.cpp operators.cpp report.cpp spaces.cpp spy.cpp
  supervisor.cpp
  PROPERTIES COMPILE_OPTIONS -Og)
