# Lets a plugin include "common/..." and its own headers, but nothing of the core.
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

# Distributions link oneDNN and OpenBLAS to GNU's OpenMP library. clang's own would be a second pool
# beside it, and aborts the process when it meets the copy of itself that PyTorch may bring.
find_package(OpenMP QUIET COMPONENTS CXX)
if(OpenMP_CXX_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  find_library(OPDOCK_GOMP_LIBRARY gomp HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  if(OPDOCK_GOMP_LIBRARY)
    set_property(TARGET OpenMP::OpenMP_CXX PROPERTY INTERFACE_LINK_LIBRARIES gomp)
  endif()
endif()

foreach(plugin IN ITEMS reference pool openmp simd onednn cuda nn onnx mpi)
  add_subdirectory(${plugin})
endforeach()

# The sanitizers' trees are not optimized, which compiles three times as fast. Kernels need to be.
if(OPDOCK_SANITIZE)
  target_compile_options(opdock_reference PRIVATE -O1)
endif()
