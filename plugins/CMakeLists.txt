# Lets a plugin include "common/..." and its own headers, but nothing of the core.
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Distributions link oneDNN to GNU's OpenMP library. clang's own would be a second pool
# beside it, and aborts the process when it meets the copy of itself that PyTorch may bring.
find_package(OpenMP QUIET COMPONENTS CXX)
if(OpenMP_CXX_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  find_library(OPDOCK_GOMP_LIBRARY gomp HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  if(OPDOCK_GOMP_LIBRARY)
    set_property(TARGET OpenMP::OpenMP_CXX PROPERTY INTERFACE_LINK_LIBRARIES gomp)
  endif()
endif()

set(plugins reference pool simd nn onnx)
if(NOT OPDOCK_EMBEDDED)
  list(APPEND plugins openmp onednn cuda mpi)
else()
  foreach(plugin IN ITEMS openmp onednn cuda mpi)
    if(plugin IN_LIST OPDOCK_EMBEDDED_PLUGINS)
      list(APPEND plugins ${plugin})
    endif()
  endforeach()
endif()
foreach(plugin IN LISTS plugins)
  add_subdirectory(${plugin})
  if(TARGET opdock_${plugin})
    set_property(TARGET opdock_${plugin} PROPERTY OPDOCK_IS_BUNDLED ON)
  endif()
endforeach()
