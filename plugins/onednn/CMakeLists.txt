# oneDNN's own CMake package is not used: Debian's fails outright without the OpenCL headers.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(DNNL_LIBRARY dnnl)
if(NOT DNNL_INCLUDE_DIR OR NOT DNNL_LIBRARY OR NOT OpenMP_CXX_FOUND)
  opdock_skip_plugin(onednn "oneDNN (libdnnl-dev) and OpenMP")
  return()
endif()

opdock_add_plugin(onednn
  claims.cpp conv.cpp conv_transpose.cpp conv_weights.cpp convolution.cpp division.cpp fused.cpp
  kernels.cpp matmul.cpp memory.cpp narrow.cpp pieces.cpp plugin.cpp pool.cpp primitive.cpp
  reorder.cpp)
target_include_directories(opdock_onednn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(opdock_onednn PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_CXX opdock_os)
