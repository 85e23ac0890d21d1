foreach(source IN ITEMS ring.cpp model.cpp block.c)
  cmake_path(GET source STEM name)
  add_executable(sample_${name} ${source})
  target_link_libraries(sample_${name} PRIVATE opdock::opdock)
endforeach()

# What samples/run builds: the hosts, and whichever plugins this machine has the libraries for.
add_custom_target(samples)
add_dependencies(samples sample_ring sample_model)
foreach(plugin IN ITEMS reference openmp simd onednn onnx)
  if(TARGET opdock_${plugin})
    add_dependencies(samples opdock_${plugin})
  endif()
endforeach()
