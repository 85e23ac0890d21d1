set(venv_python ${PROJECT_SOURCE_DIR}/build/venv/bin/python)  # made by cmake/python-env
if(NOT Python_EXECUTABLE AND EXISTS ${venv_python})
  set(Python_EXECUTABLE ${venv_python})
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs Python's headers (python3-dev) and nanobind")
  endif()
  message(STATUS "Leaving out the Python package: it needs Python 3.11 with nanobind")
  return()
endif()

nanobind_add_module(opdock_python NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN opdock
  native/block.cpp
  native/callbacks.cpp
  native/definition.cpp
  native/errors.cpp
  native/exchange.cpp
  native/gradients.cpp
  native/indexing.cpp
  native/loader.cpp
  native/members.cpp
  native/module.cpp
  native/operands.cpp
  native/operator.cpp
  native/runtime.cpp
  native/samples.cpp
  native/snapshot.cpp
  native/stream.cpp
  native/tensor.cpp
  native/thread.cpp
  native/trainer.cpp
  native/values.cpp
  native/watch.cpp)
target_include_directories(opdock_python PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opdock_python PRIVATE opdock::opdock)
target_compile_options(opdock_python PRIVATE -fno-plt)
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)
target_compile_definitions(opdock_python PRIVATE OPDOCK_VERSION="${PROJECT_VERSION}")
# A RUNPATH, unlike an RPATH, hides the interpreter's own. Under conda the system's libstdc++ would
# then be loaded, which is too old for a PyTorch imported later.
target_link_options(opdock_python PRIVATE LINKER:--disable-new-dtags)

if(SKBUILD)
  set_target_properties(opdock_python PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
  install(TARGETS opdock_python DESTINATION .)
endif()

# The build tree has a package that can be imported: the module, beside links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/opdock)
set_target_properties(opdock_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB stale ${package}/*.py ${package}/*.pyi)
file(REMOVE ${package}/py.typed ${stale})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS opdock/*.py opdock/*.pyi opdock/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/abi ${package}/include SYMBOLIC)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
