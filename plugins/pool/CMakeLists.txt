find_package(Threads REQUIRED)

add_library(opdock_cores STATIC cores.cpp)
target_include_directories(opdock_cores INTERFACE ..)
target_link_libraries(opdock_cores PRIVATE ${CMAKE_DL_LIBS})

opdock_add_plugin(pool crew.cpp plugin.cpp)
target_link_libraries(opdock_pool PRIVATE opdock_cores Threads::Threads)
