# Plugins for tests alone. They lie apart, so that no runtime finds them unasked.
set(OPDOCK_PLUGIN_DIRECTORY ${PROJECT_BINARY_DIR}/test-plugins)

opdock_add_plugin(late late/kernels.cpp late/plugin.cpp)
opdock_add_plugin(future future.c)
opdock_add_plugin(acme ${PROJECT_SOURCE_DIR}/samples/plugins/acme/acme.cpp)
opdock_add_plugin(npu ${PROJECT_SOURCE_DIR}/samples/plugins/npu/npu.cpp)
opdock_add_plugin(panels ${PROJECT_SOURCE_DIR}/samples/plugins/panels/panels.cpp)

add_library(opdock_foreign MODULE foreign.c)
set_target_properties(opdock_foreign PROPERTIES
  OUTPUT_NAME foreign PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${OPDOCK_PLUGIN_DIRECTORY})
