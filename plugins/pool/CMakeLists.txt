opdock_add_plugin(pool crew.cpp plugin.cpp)
target_link_libraries(opdock_pool PRIVATE opdock_os)
