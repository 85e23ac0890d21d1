target_sources(opdock_simd PRIVATE
  batch_norm.cpp cross_entropy.cpp max_pool_gradient.cpp norm_routines.cpp optimizers.cpp
  pool_routines.cpp routines.cpp)
