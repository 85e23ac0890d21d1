# The installed tree. Its parts find each other by relative paths, so it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/opdock)
set(generated ${PROJECT_BINARY_DIR}/package)

install(DIRECTORY abi/opdock TYPE INCLUDE)
set_target_properties(opdock_abi PROPERTIES EXPORT_NAME abi)
target_compile_features(opdock_abi INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
if(SKBUILD)
  # A wheel cannot hold a symbolic link, so a linker script stands for libopdock.so.
  set(namelink NAMELINK_SKIP)
  file(GENERATE OUTPUT ${generated}/libopdock.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:opdock>)\n")
  install(FILES ${generated}/libopdock.so TYPE LIB)
endif()
install(TARGETS opdock_abi opdock EXPORT opdock
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} ${namelink}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(opdock_cli PROPERTIES
  EXPORT_NAME command INSTALL_RPATH $ORIGIN/${bin_to_lib} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS opdock_cli EXPORT opdock)

# Whichever plugins this machine has the libraries for.
get_directory_property(folders DIRECTORY plugins SUBDIRECTORIES)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME plugin)
  if(TARGET opdock_${plugin})
    set_target_properties(opdock_${plugin} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS opdock_${plugin} DESTINATION ${CMAKE_INSTALL_LIBDIR}/opdock)
  endif()
endforeach()

install(EXPORT opdock NAMESPACE opdock:: FILE opdock-targets.cmake DESTINATION ${package_dir})
# The ABI only grows.
write_basic_package_version_file(${generated}/opdock-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  cmake/opdock-config.cmake ${generated}/opdock-config-version.cmake
  cmake/OpdockPlugin.cmake cmake/plugin.map
  DESTINATION ${package_dir})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(module IN ITEMS opdock opdock-plugin)
  configure_file(cmake/${module}.pc.in ${generated}/${module}.pc @ONLY)
  install(FILES ${generated}/${module}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# `cpack` puts that tree into opdock-VERSION-SYSTEM.tar.gz.
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
