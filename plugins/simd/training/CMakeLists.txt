target_sources(opdock_simd PRIVATE cross_entropy.cpp optimizers.cpp routines.cpp)
