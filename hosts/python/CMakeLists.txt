find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  message(STATUS "Leaving out the Python package: it needs Python 3.11 with nanobind")
  return()
endif()

nanobind_add_module(opdock_python NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN opdock
  native/block.cpp
  native/callbacks.cpp
  native/errors.cpp
  native/exchange.cpp
  native/indexing.cpp
  native/module.cpp
  native/operands.cpp
  native/operator.cpp
  native/runtime.cpp
  native/tensor.cpp
  native/thread.cpp
  native/values.cpp)
target_include_directories(opdock_python PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opdock_python PRIVATE opdock::opdock)
target_compile_options(opdock_python PRIVATE -fno-plt)
target_compile_options(nanobind-static PRIVATE -w)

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
