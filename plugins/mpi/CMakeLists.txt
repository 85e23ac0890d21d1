find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(OMPI QUIET ompi-c>=3)
endif()
if(NOT OMPI_FOUND)
  opdock_skip_plugin(mpi "Open MPI (libopenmpi-dev)")
  return()
endif()

# It takes only the headers: the library is opened when a process first needs the others.
opdock_add_plugin(mpi collective.cpp group.cpp plugin.cpp reductions.cpp)
target_include_directories(opdock_mpi SYSTEM PRIVATE ${OMPI_INCLUDE_DIRS})
target_compile_definitions(opdock_mpi PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(opdock_mpi PRIVATE ${CMAKE_DL_LIBS})
