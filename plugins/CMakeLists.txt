# Lets a plugin include "common/..." and its own headers, but nothing of the core.
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

foreach(plugin IN ITEMS reference openmp simd onednn cuda nn onnx mpi)
  add_subdirectory(${plugin})
endforeach()

# The sanitizers' trees are not optimized, which compiles three times as fast. Kernels need to be.
foreach(target IN ITEMS opdock_reference opdock_simd)
  if(TARGET ${target} AND OPDOCK_SANITIZE)
    target_compile_options(${target} PRIVATE -O1)
  endif()
endforeach()
