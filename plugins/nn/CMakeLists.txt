opdock_add_plugin(nn
  activations.cpp attention.cpp conv.cpp dense.cpp layer.cpp norm.cpp options.cpp parameter.cpp
  plugin.cpp pool.cpp recurrent.cpp structure.cpp upsample.cpp)
