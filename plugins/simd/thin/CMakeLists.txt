target_sources(opdock_simd PRIVATE kernels.cpp script.cpp tiles.cpp)
