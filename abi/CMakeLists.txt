add_library(opdock_abi INTERFACE)
add_library(opdock::abi ALIAS opdock_abi)
target_include_directories(opdock_abi INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)

find_package(Threads REQUIRED)
add_library(opdock_os STATIC os/linux.cpp os/processor.cpp)
target_link_libraries(opdock_os PUBLIC opdock::abi PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Each user takes only the functions that it calls.
target_compile_options(opdock_os PRIVATE -ffunction-sections)
target_link_options(opdock_os INTERFACE LINKER:--gc-sections)
