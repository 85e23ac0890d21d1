find_package(Threads REQUIRED)

# Only data.cpp, inspect.cpp and probes.cpp are worth optimizing. These build much faster without.
set(cold
  calls/elementwise.cpp calls/movement.cpp calls/sums.cpp calls/windows.cpp cases.cpp gradients.cpp
  graphs.cpp lab.cpp operators.cpp report.cpp spaces.cpp spy.cpp supervisor.cpp)
set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS -Og)

add_library(opdock_checker OBJECT ${cold} data.cpp inspect.cpp probes.cpp)
if(OPDOCK_SANITIZE)
  set_source_files_properties(data.cpp inspect.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
target_include_directories(opdock_checker PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_link_libraries(opdock_checker PUBLIC
  opdock::opdock fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
