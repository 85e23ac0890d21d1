opdock_add_plugin(reference
  detection.cpp elementwise.cpp fourier.cpp indexing.cpp kernel.cpp matmul.cpp movement.cpp
  operand.cpp plugin.cpp quantized.cpp random.cpp recurrent.cpp reduce.cpp window.cpp)

# The sanitizers' trees are not optimized, which compiles three times as fast. Kernels need to be.
if(OPDOCK_SANITIZE)
  target_compile_options(opdock_reference PRIVATE -O1)
endif()
