if(NOT OpenMP_CXX_FOUND)
  opdock_skip_plugin(openmp "OpenMP (with clang, libomp-dev)")
  return()
endif()
find_package(Threads REQUIRED)

opdock_add_plugin(openmp plugin.cpp)
target_link_libraries(opdock_openmp PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
