target_sources(opdock_simd PRIVATE attention.cpp claims.cpp dense.cpp norm.cpp routines.cpp tail.cpp)
