# The planning needs no toolkit, and the emulation in tests/cuda shares it.
add_library(opdock_cuda_planning OBJECT EXCLUDE_FROM_ALL
  attention.cpp direct.cpp elementwise.cpp fusion.cpp kernel.cpp movement.cpp moves.cpp nest.cpp
  plugin.cpp quantized.cpp reduction.cpp sequences.cpp sorting.cpp
  libraries/products.cpp libraries/windows.cpp)
target_link_libraries(opdock_cuda_planning PUBLIC opdock::abi)
target_include_directories(opdock_cuda_planning PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)

find_package(CUDAToolkit 13 QUIET)
find_path(OPDOCK_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT OPDOCK_CUDNN_INCLUDE_DIR)
  # Even with OPDOCK_REQUIRE_ALL, since nothing here installs the toolkit.
  message(STATUS "Leaving out the cuda plugin: it needs the CUDA Toolkit 13 and cuDNN 9")
  return()
endif()

# Code for sm_80 also runs on sm_86 and sm_89, and later GPUs compile the PTX for sm_90.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)

add_library(opdock_cuda_kernels OBJECT
  device/attention.cu device/direct.cu device/map.cu device/move.cu device/quantized.cu
  device/random.cu device/reduce.cu device/sequences.cu device/sorting.cu libraries/cub.cu)
target_link_libraries(opdock_cuda_kernels PRIVATE opdock::abi)
set_target_properties(opdock_cuda_kernels PROPERTIES
  CUDA_VISIBILITY_PRESET hidden
  CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}"
  COMPILE_OPTIONS "-Xfatbin=-compress-all")  # in the place of the tree's, which nvcc does not take

opdock_add_plugin(cuda space.cpp libraries/cublas.cu libraries/cudnn.cu)
set_source_files_properties(libraries/cublas.cu libraries/cudnn.cu PROPERTIES LANGUAGE CXX)
target_include_directories(opdock_cuda SYSTEM PRIVATE ${OPDOCK_CUDNN_INCLUDE_DIR})
# The static runtime opens the driver itself, so the plugin loads where there is none.
target_link_libraries(opdock_cuda PRIVATE
  opdock_cuda_planning opdock_cuda_kernels CUDA::cudart_static)
set_target_properties(opdock_cuda PROPERTIES
  LINKER_LANGUAGE CXX
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
