# Lets a plugin include "common/..." and its own headers, but nothing of the core.
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

foreach(plugin IN ITEMS reference openmp simd onednn cuda nn onnx mpi)
  add_subdirectory(${plugin})
endforeach()
