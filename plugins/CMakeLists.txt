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

if(NOT OPDOCK_SANITIZE)
  return()
endif()

# The sanitizers' trees are not optimized, which compiles three times as fast. Kernels need to be.
if(TARGET opdock_reference)
  target_compile_options(opdock_reference PRIVATE -O1)
endif()
if(TARGET opdock_simd)
  target_compile_options(opdock_simd PRIVATE -O1)
  # Checking each reference would keep Highway's vectors in memory.
  file(GLOB_RECURSE sources simd/*.cpp)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} is_vectorized REGEX foreach_target)
    if(is_vectorized)
      set_property(SOURCE ${source} TARGET_DIRECTORY opdock_simd APPEND PROPERTY COMPILE_OPTIONS
        -fno-sanitize=alignment,null,object-size,vptr -Wno-pass-failed)
    endif()
    if(is_vectorized AND source MATCHES /simd/rows/)
      set_property(SOURCE ${source} TARGET_DIRECTORY opdock_simd APPEND PROPERTY COMPILE_OPTIONS
        -include ${CMAKE_CURRENT_SOURCE_DIR}/simd/unforced_inlining.hpp)
    endif()
  endforeach()
endif()
