target_sources(opdock_simd PRIVATE
  channelwise.cpp conv.cpp linear.cpp matmul.cpp multiplier.cpp operands.cpp product.cpp sweep.cpp
  panel_matmul.cpp panel_tiles.cpp tiles.cpp)
