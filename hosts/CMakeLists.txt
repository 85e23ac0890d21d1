add_subdirectory(cli)
if(OPDOCK_BUILD_PYTHON)
  add_subdirectory(python)
endif()
