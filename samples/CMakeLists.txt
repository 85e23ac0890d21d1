foreach(source IN ITEMS ring.cpp model.cpp train.cpp block.c)
  cmake_path(GET source STEM name)
  add_executable(sample_${name} ${source})
  target_link_libraries(sample_${name} PRIVATE opdock::opdock)
endforeach()

add_subdirectory(plugins)

find_path(LV2_INCLUDE_DIR lv2/core/lv2.h)
if(NOT LV2_INCLUDE_DIR OR NOT TARGET opdock::embedded)
  opdock_skip_plugin("sample lv2" "LV2 (lv2-dev), simd and onnx")
elseif(NOT OPDOCK_SANITIZE)  # whose own tables would not survive the joining of objects
  add_subdirectory(lv2)
endif()

# What samples/run builds: the hosts, and whichever plugins this machine has the libraries for.
add_custom_target(samples)
add_dependencies(samples sample_ring sample_model)
foreach(plugin IN ITEMS reference pool simd onednn onnx)
  if(TARGET opdock_${plugin})
    add_dependencies(samples opdock_${plugin})
  endif()
endforeach()

add_executable(sample_stream stream.c)
target_link_libraries(sample_stream PRIVATE opdock::opdock PkgConfig::sndfile)

find_path(STB_INCLUDE_DIR stb/stb_image_resize.h)
find_library(STB_LIBRARY stb)
if(STB_INCLUDE_DIR AND STB_LIBRARY)
  add_executable(sample_resnet resnet.cpp)
  target_include_directories(sample_resnet SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(sample_resnet PRIVATE opdock::opdock ${STB_LIBRARY})
elseif(OPDOCK_REQUIRE_ALL)
  message(FATAL_ERROR "The ResNet sample needs stb (libstb-dev)")
else()
  message(STATUS "Leaving out the ResNet sample: it needs stb (libstb-dev)")
endif()
