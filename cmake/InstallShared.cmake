# What an ordinary build installs: libopdock, the command and the plugins.
if(SKBUILD)
  # A wheel cannot hold a symbolic link, so a linker script stands for libopdock.so.
  set(namelink NAMELINK_SKIP)
  file(GENERATE OUTPUT ${generated}/libopdock.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:opdock>)\n")
  install(FILES ${generated}/libopdock.so TYPE LIB)
endif()
install(TARGETS opdock EXPORT opdock
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} ${namelink}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(opdock_cli PROPERTIES
  EXPORT_NAME command INSTALL_RPATH $ORIGIN/${bin_to_lib} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS opdock_cli EXPORT opdock)

# Whichever plugins this machine has the libraries for. They find those that are put beside libopdock.
get_directory_property(folders DIRECTORY plugins SUBDIRECTORIES)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME plugin)
  if(TARGET opdock_${plugin})
    set_target_properties(opdock_${plugin} PROPERTIES
      INSTALL_RPATH $ORIGIN/.. INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
    # A RUNPATH would hide the host's own RPATH, by which a conda environment shares its OpenMP.
    target_link_options(opdock_${plugin} PRIVATE LINKER:--disable-new-dtags)
    install(TARGETS opdock_${plugin} DESTINATION ${CMAKE_INSTALL_LIBDIR}/opdock)
  endif()
endforeach()
