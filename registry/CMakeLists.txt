find_package(Boost 1.74 CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

add_library(opdock_registry OBJECT
  call.cpp candidate.cpp catalog.cpp descriptor.cpp dispatcher.cpp inference.cpp library.cpp
  loader.cpp machine.cpp offers.cpp plugin.cpp policy.cpp policy_reader.cpp route.cpp
  selection_cache.cpp selector.cpp spelling.cpp)
target_include_directories(opdock_registry PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(opdock_registry PRIVATE BOOST_DLL_USE_STD_FS)
target_link_libraries(opdock_registry
  PUBLIC opdock::abi Boost::headers
  PRIVATE tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
