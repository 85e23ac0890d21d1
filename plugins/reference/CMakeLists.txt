add_library(opdock_reference_loops OBJECT
  detection.cpp elementwise.cpp fourier.cpp indexing.cpp kernel.cpp movement.cpp operand.cpp
  plugin.cpp quantized.cpp random.cpp recurrent.cpp reduce.cpp window.cpp)
target_link_libraries(opdock_reference_loops PUBLIC opdock::abi)
opdock_add_plugin(reference matmul.cpp)
target_link_libraries(opdock_reference PRIVATE opdock_reference_loops)

# What is embedded in its place has no OpenBLAS.
add_library(opdock_reference_embedded OBJECT EXCLUDE_FROM_ALL matmul.cpp)
target_link_libraries(opdock_reference_embedded PRIVATE opdock_reference_loops)
set_property(TARGET opdock_reference PROPERTY OPDOCK_EMBEDDED_AS opdock_reference_embedded)

# The sanitizers' trees are not optimized, which compiles three times as fast. Kernels need to be.
if(OPDOCK_SANITIZE)
  target_compile_options(opdock_reference_loops PUBLIC -O1)
endif()
if(OPDOCK_EMBEDDED)
  return()
endif()

# Debian's libopenblas.so is an alternatives link that may lead to the pthread build, which starts
# a pool of its own when it is loaded. So only the OpenMP build is looked for, by its own names.
find_library(OPDOCK_OPENBLAS_LIBRARY NAMES openblas-openmp/libopenblas.so openblaso)
find_path(OPDOCK_OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas-openmp openblas)
if(NOT (OpenMP_CXX_FOUND AND OPDOCK_OPENBLAS_LIBRARY AND OPDOCK_OPENBLAS_INCLUDE_DIR))
  set(missing "the OpenMP build of OpenBLAS (libopenblas-openmp-dev)")
  if(OPDOCK_REQUIRE_ALL)
    message(FATAL_ERROR "The reference plugin needs ${missing}")
  endif()
  message(STATUS "The reference plugin multiplies matrices in loops: it lacks ${missing}")
  return()
endif()

target_compile_definitions(opdock_reference PRIVATE OPDOCK_HAS_OPENBLAS)
target_include_directories(opdock_reference SYSTEM PRIVATE ${OPDOCK_OPENBLAS_INCLUDE_DIR})
target_link_libraries(opdock_reference PRIVATE
  ${OPDOCK_OPENBLAS_LIBRARY} OpenMP::OpenMP_CXX opdock_os)
set_property(TARGET opdock_reference PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
