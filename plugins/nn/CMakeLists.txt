opdock_add_plugin(nn
  activations.cpp conv.cpp dense.cpp layer.cpp norm.cpp options.cpp parameter.cpp plugin.cpp
  pool.cpp structure.cpp)
