# Each folder here is a project of its own, which tests/kit builds against the installed package.
# These targets only put their sources in compile_commands.json, for editors and linters.
add_library(sample_plugins OBJECT EXCLUDE_FROM_ALL tiny/tiny.c)
target_link_libraries(sample_plugins PRIVATE opdock::abi)

find_package(OpenCL QUIET)
find_path(OPDOCK_OPENCL_HPP_DIR CL/opencl.hpp)
if(OpenCL_FOUND AND OPDOCK_OPENCL_HPP_DIR)
  add_library(sample_opencl OBJECT EXCLUDE_FROM_ALL opencl/kernels.cpp opencl/plugin.cpp)
  target_link_libraries(sample_opencl PRIVATE opdock::abi OpenCL::OpenCL)
else()
  opdock_skip_plugin("sample opencl" "OpenCL (ocl-icd-opencl-dev, opencl-clhpp-headers)")
endif()

add_library(sample_graph_plugins OBJECT EXCLUDE_FROM_ALL npu/npu.cpp panels/panels.cpp)
target_link_libraries(sample_graph_plugins PRIVATE opdock::abi)
set_target_properties(sample_graph_plugins PROPERTIES UNITY_BUILD OFF)

find_path(OPDOCK_XNNPACK_DIR xnnpack.h)
if(OPDOCK_XNNPACK_DIR)
  add_library(sample_xnnpack OBJECT EXCLUDE_FROM_ALL xnnpack/plugin.cpp xnnpack/subgraph.cpp)
  target_link_libraries(sample_xnnpack PRIVATE opdock::abi)
else()
  opdock_skip_plugin("sample xnnpack" "XNNPACK (libxnnpack-dev, libpthreadpool-dev)")
endif()
