# opdock_add_embedded(TARGET PLUGINS NAME...) makes a static library of the core and those plugins.
# Each NAME is one that was given to opdock_add_plugin, here or in the host's own project.
#
# It takes the objects of the ordinary build and links them into one, in which all symbols are local
# but the hidden od_*. So nothing in it meets a namesake of the host's, or of another copy's.

# Links the objects of some targets into `output`, in which only the symbols to KEEP, if any are named, stay global.
function(opdock_join_objects output)
  cmake_parse_arguments(PARSE_ARGV 1 join "" "" "TARGETS;OBJECTS;KEEP;OBJCOPY")
  foreach(target IN LISTS join_TARGETS)
    list(APPEND join_OBJECTS $<TARGET_OBJECTS:${target}>)
  endforeach()
  set(linker ${CMAKE_LINKER})
  if(join_KEEP)
    set(groups --force-group-allocation)
    # CMake pairs clang with lld where it finds one, and older ones lack this option.
    execute_process(COMMAND ${linker} ${groups} --version RESULT_VARIABLE fails OUTPUT_QUIET ERROR_QUIET)
    if(fails)
      execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=ld.bfd
        OUTPUT_VARIABLE linker OUTPUT_STRIP_TRAILING_WHITESPACE)
    endif()
    list(TRANSFORM join_KEEP PREPEND --keep-global-symbol=)
    list(APPEND join_OBJCOPY --wildcard ${join_KEEP})
  endif()
  add_custom_command(OUTPUT ${output}
    COMMAND ${linker} -r ${groups} -o ${output} ${join_OBJECTS}
    COMMAND ${CMAKE_OBJCOPY} ${join_OBJCOPY} ${output}
    DEPENDS ${join_TARGETS} ${join_OBJECTS}
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

function(opdock_add_embedded target)
  cmake_parse_arguments(PARSE_ARGV 1 embedded "" "" PLUGINS)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}.parts)
  set(parts "")
  set(libraries "")
  set(entries "")
  foreach(name IN LISTS embedded_PLUGINS)
    set(plugin opdock_${name})
    if(NOT TARGET ${plugin})
      message(FATAL_ERROR "${target} cannot embed \"${name}\": no such plugin is built")
    endif()
    set(holders ${plugin})
    get_property(linked TARGET ${plugin} PROPERTY LINK_LIBRARIES)
    list(FILTER linked EXCLUDE REGEX "^(opdock::abi|opdock_os|::@.*)$")
    foreach(library IN LISTS linked)
      set(type "")
      if(TARGET ${library})
        get_target_property(type ${library} TYPE)
      endif()
      if(type STREQUAL OBJECT_LIBRARY)
        list(APPEND holders ${library})
      else()
        list(APPEND libraries ${library})
      endif()
    endforeach()
    string(MAKE_C_IDENTIFIER opdock_plugin_${name} entry)
    string(APPEND entries " ENTRY(${entry})")
    # The bundled plugins have a namespace each, and share the code of their headers with the core.
    get_property(is_bundled TARGET opdock_${name} PROPERTY OPDOCK_IS_BUNDLED)
    # GNU's objcopy looks for the new name, and LLVM's for the old one.
    set(sealing KEEP ${entry} opdock_plugin)
    if(is_bundled)
      set(sealing "")
    endif()
    opdock_join_objects(${folder}/${name}.plugin.o TARGETS ${holders} ${sealing}
      OBJCOPY --redefine-sym opdock_plugin=${entry})
    list(APPEND parts ${folder}/${name}.plugin.o)
  endforeach()

  file(CONFIGURE OUTPUT ${folder}/entries.inc CONTENT "${entries}\n")
  add_library(${target}_entries OBJECT EXCLUDE_FROM_ALL
    ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../registry/embedded.cpp)
  target_include_directories(${target}_entries PRIVATE ${folder})
  target_link_libraries(${target}_entries PRIVATE opdock_registry)
  target_compile_features(${target}_entries PRIVATE cxx_std_20)
  set_target_properties(${target}_entries PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)

  get_property(core GLOBAL PROPERTY OPDOCK_CORE_TARGETS)
  opdock_join_objects(${folder}/opdock.o
    TARGETS ${target}_entries ${core} opdock_registry opdock_os
    OBJECTS ${parts}
    KEEP od_*)
  add_library(${target} STATIC ${folder}/opdock.o)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  find_package(Threads REQUIRED)
  target_link_libraries(${target} PUBLIC opdock::abi PRIVATE ${libraries} ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS} stdc++ m)
  # A library in which GCC has made a symbol unique, as it does in our headers, is never unloaded.
  target_compile_options(${target} INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
endfunction()
