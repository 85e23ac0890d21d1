# find_package(opdock) gives:
#   opdock::opdock      libopdock and its headers, for hosts
#   opdock::embedded    in its place and the command's, from the preset `embedded`
#   opdock::abi         the headers alone
#   opdock::command     the opdock command
#   opdock_add_plugin   builds a plugin
include(${CMAKE_CURRENT_LIST_DIR}/opdock-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/OpdockPlugin.cmake)
