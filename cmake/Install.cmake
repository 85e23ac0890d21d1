# The installed tree. Its parts find each other by relative paths, so it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/opdock)
set(generated ${PROJECT_BINARY_DIR}/package)

install(DIRECTORY abi/opdock TYPE INCLUDE)
set_target_properties(opdock_abi PROPERTIES EXPORT_NAME abi)
target_compile_features(opdock_abi INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
install(TARGETS opdock_abi EXPORT opdock INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(OPDOCK_EMBEDDED)
  set_target_properties(opdock_embedded PROPERTIES EXPORT_NAME embedded)
  install(TARGETS opdock_embedded EXPORT opdock)
  set(modules opdock-plugin)
else()
  include(cmake/InstallShared.cmake)
  set(modules opdock opdock-plugin)
endif()

install(EXPORT opdock NAMESPACE opdock:: FILE opdock-targets.cmake DESTINATION ${package_dir})
# The ABI only grows.
write_basic_package_version_file(${generated}/opdock-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  cmake/opdock-config.cmake ${generated}/opdock-config-version.cmake
  cmake/OpdockPlugin.cmake cmake/plugin.map
  DESTINATION ${package_dir})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(module IN LISTS modules)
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
