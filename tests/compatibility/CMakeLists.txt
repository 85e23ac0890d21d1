# What was written for each release still works: as it was compiled then, against the headers kept in
# its folder, and compiled anew against today's. Python.abi, Python.stored and Python.surface do the rest.

function(add_generation name release headers)
  add_library(${name}_plugin MODULE ${release}/plugin.c)
  add_library(${name}_longer_plugin MODULE ${release}/plugin.c)
  target_compile_definitions(${name}_longer_plugin PRIVATE LONGER)
  add_executable(${name}_c_host ${release}/host.c)
  add_executable(${name}_cpp_host ${release}/host.cpp)
  target_compile_options(${name}_cpp_host PRIVATE -Og)
  foreach(target IN ITEMS plugin longer_plugin c_host cpp_host)
    target_include_directories(${name}_${target} BEFORE PRIVATE ${headers})
    set_target_properties(${name}_${target} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
  foreach(host IN ITEMS c_host cpp_host)
    target_link_libraries(${name}_${host} PRIVATE opdock)
  endforeach()

  foreach(plugin IN ITEMS plugin longer_plugin)
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_${plugin}_files)
    file(MAKE_DIRECTORY ${folder})
    add_test(NAME Compatibility.${name}.c_host_with_${plugin}
      COMMAND ${name}_c_host $<TARGET_FILE:${name}_${plugin}> ${folder})
  endforeach()
  add_test(NAME Compatibility.${name}.cpp_host COMMAND ${name}_cpp_host)
endfunction()

foreach(release IN ITEMS 1.0 1.1)
  add_generation(${release}_kept ${release} ${CMAKE_CURRENT_SOURCE_DIR}/${release}/include)
  add_generation(${release}_recompiled ${release} ${PROJECT_SOURCE_DIR}/abi)
endforeach()

if(TARGET opdock_onnx)
  opdock_add_tests(stored stored_test.cpp)
  target_compile_definitions(stored_tests PRIVATE STORED="${CMAKE_CURRENT_SOURCE_DIR}/1.0/stored/")
  add_dependencies(stored_tests opdock_nn opdock_onnx opdock_reference)
endif()
