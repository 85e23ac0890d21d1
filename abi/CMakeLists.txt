add_library(opdock_abi INTERFACE)
add_library(opdock::abi ALIAS opdock_abi)
target_include_directories(opdock_abi INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
