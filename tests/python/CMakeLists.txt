# Each test_NAME.py is the test Python.NAME.
if(NOT OPDOCK_BUILD_PYTHON)
  return()
endif()
if(NOT TARGET opdock_python)
  add_test(NAME Python.IsBuilt COMMAND sh -c "echo 'Run cmake/python-env, then configure.'; exit 77")
  set_tests_properties(Python.IsBuilt PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

get_directory_property(python DIRECTORY ../../hosts/python DEFINITION Python_EXECUTABLE)
get_directory_property(version DIRECTORY ../../hosts/python DEFINITION Python_VERSION)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" version ${version})

# These run in the environment that has PyTorch, if cmake/python-env has made one.
set(with_torch cuda decoders pytorch_exports pytorch_functions pytorch_layers stream_exports optimizers
  neighbours resnet_gradients)
set(torch_python ${PROJECT_SOURCE_DIR}/build/torch-${version}/bin/python)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE "^test_(.*)\\.py$" "\\1" name ${file})
  set(interpreter ${python})
  if(name IN_LIST with_torch AND EXISTS ${torch_python})
    set(interpreter ${torch_python})
  endif()
  # Capturing at the descriptors would lose the last words of a process that crashes.
  add_test(NAME Python.${name} COMMAND ${interpreter} -m pytest -q -ra --capture=sys
    -p skip_status -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(Python.${name} PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python:${CMAKE_CURRENT_SOURCE_DIR}
    SKIP_RETURN_CODE 77)
  # The interpreter has no sanitizer, and leaves its own memory unfreed at exit.
  if(OPDOCK_SANITIZE)
    set_property(TEST Python.${name} APPEND PROPERTY ENVIRONMENT LD_PRELOAD=${OPDOCK_SANITIZER_LIBRARY})
    set_property(TEST Python.${name} PROPERTY ENVIRONMENT_MODIFICATION
      ASAN_OPTIONS=string_append::detect_leaks=0:allocator_may_return_null=1:verify_asan_link_order=0)
  endif()
endforeach()

# Each export traces its block at many sizes, which takes 40 minutes on a fast core if it is not optimized.
if(OPDOCK_SANITIZE)
  set_tests_properties(Python.export_operators PROPERTIES TIMEOUT 10800 COST 2000)
endif()

get_property(emulation GLOBAL PROPERTY OPDOCK_EMULATION_ENVIRONMENT)
set_property(TEST Python.cuda APPEND PROPERTY ENVIRONMENT ${emulation})

# With this tree's flags the wheel's objects all come from ccache. Without ccache they take long.
set_property(TEST Python.package APPEND PROPERTY ENVIRONMENT
  SKBUILD_CMAKE_DEFINE=CMAKE_COMPILE_WARNING_AS_ERROR=$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>
  OPDOCK_REQUIRE_ALL=${OPDOCK_REQUIRE_ALL} CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})
set_tests_properties(Python.package PROPERTIES TIMEOUT 1800 COST 1000)
