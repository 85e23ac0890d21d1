target_sources(opdock_simd PRIVATE
  claims.cpp layer.cpp layers.cpp panel_conv.cpp routines.cpp schedule.cpp slab_conv.cpp
  weight_gradient.cpp winograd.cpp winograd_weights.cpp)
