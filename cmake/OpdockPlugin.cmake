# opdock_add_plugin(NAME SOURCE...) builds NAME.so as the target opdock_NAME. It exports only the
# entry point, and fails to link if it imports anything from the core.
function(opdock_add_plugin name)
  set(target opdock_${name})
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE opdock::abi)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    PREFIX ""
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden)
  if(OPDOCK_PLUGIN_DIRECTORY)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${OPDOCK_PLUGIN_DIRECTORY})
  endif()
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map
    LINKER:-z,defs
    LINKER:-z,nodelete)
endfunction()
