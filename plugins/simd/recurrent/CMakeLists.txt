target_sources(opdock_simd PRIVATE recurrent.cpp routines.cpp)
