# An LV2 plug-in with Opdock and a model inside. It is a project of its own:
#   cmake -S samples/lv2 -B build/lv2 -DCMAKE_BUILD_TYPE=Release && cmake --build build/lv2
#   LV2_PATH=$PWD/build/lv2/bundles lv2apply -i in.wav -o out.wav -c drive 4 urn:opdock:saturator
cmake_minimum_required(VERSION 3.25)
project(saturator LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

if(NOT TARGET opdock::embedded)
  include(FetchContent)
  set(OPDOCK_EMBEDDED ON)
  # A product would give GIT_REPOSITORY and GIT_TAG.
  FetchContent_Declare(opdock SOURCE_DIR ${CMAKE_CURRENT_LIST_DIR}/../..)
  FetchContent_MakeAvailable(opdock)
endif()

# A product would have a trained model in the place of this.
set(model ${CMAKE_CURRENT_BINARY_DIR}/saturator.onnx)
add_executable(make_saturator make_model.cpp)
target_link_libraries(make_saturator PRIVATE opdock::embedded)
add_custom_command(OUTPUT ${model} COMMAND make_saturator ${model} DEPENDS make_saturator)
add_custom_target(saturator_model DEPENDS ${model})

# Makes the bundle NAME.lv2 for the plug-in urn:opdock:NAME.
function(add_saturator name runtime)
  set(bundle ${CMAKE_CURRENT_BINARY_DIR}/bundles/${name}.lv2)
  set(model ${saturator_BINARY_DIR}/saturator.onnx)
  add_library(${name} MODULE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/saturator.cpp)
  target_link_libraries(${name} PRIVATE ${runtime})
  target_link_options(${name} PRIVATE
    LINKER:--gc-sections LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  target_compile_definitions(${name} PRIVATE PLUGIN_URI="urn:opdock:${name}" MODEL_FILE="${model}")
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${bundle} UNITY_BUILD OFF)
  set_property(SOURCE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/saturator.cpp PROPERTY OBJECT_DEPENDS ${model})
  add_dependencies(${name} saturator_model)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/manifest.ttl.in ${bundle}/manifest.ttl @ONLY)
endfunction()

add_saturator(saturator opdock::embedded)
