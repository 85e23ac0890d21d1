find_package(Boost 1.74 CONFIG REQUIRED)
# As headers alone, so that libopdock needs no library for it.
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
add_library(opdock_toml INTERFACE)
target_include_directories(opdock_toml SYSTEM INTERFACE ${TOML_INCLUDE_DIR})

add_library(opdock_registry OBJECT
  call.cpp candidate.cpp catalog.cpp descriptor.cpp dispatcher.cpp inference.cpp library.cpp
  loader.cpp machine.cpp offers.cpp plugin.cpp plugin_options.cpp policy.cpp policy_check.cpp
  policy_reader.cpp route.cpp scopes.cpp selection_cache.cpp selector.cpp spelling.cpp wildcards.cpp)
target_include_directories(opdock_registry PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(opdock_registry PRIVATE BOOST_DLL_USE_STD_FS)
target_link_libraries(opdock_registry
  PUBLIC opdock_os Boost::headers
  PRIVATE opdock_toml ${CMAKE_DL_LIBS})
# toml++ is large, and runs once.
set_source_files_properties(policy_reader.cpp PROPERTIES COMPILE_OPTIONS -Os)
