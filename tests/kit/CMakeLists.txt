# What a user of the installed package does. Nothing here is built against the source tree but the
# tests' own program.
if(NOT OPDOCK_INSTALL OR NOT OPDOCK_BUILD_SAMPLES)
  return()
endif()

set(work ${CMAKE_CURRENT_BINARY_DIR}/work)
set(environment
  KIT_SOURCE=${PROJECT_SOURCE_DIR} KIT_BUILD=${PROJECT_BINARY_DIR} KIT_WORK=${work}
  KIT_LIBDIR=${CMAKE_INSTALL_LIBDIR} KIT_SANITIZE=${OPDOCK_SANITIZE}
  CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR})
if(OPDOCK_SANITIZE)
  list(JOIN OPDOCK_SANITIZER_LINK_OPTIONS " " link_options)
  list(APPEND environment "LDFLAGS=${link_options}")
endif()

# Runs a step of the script `user`, after the fixture that it needs.
function(add_step name needs gives)
  add_test(NAME Kit.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/user ${ARGN})
  set_tests_properties(Kit.${name} PROPERTIES
    ENVIRONMENT "${environment}" FIXTURES_REQUIRED "${needs}" FIXTURES_SETUP "${gives}")
endfunction()

add_step(TheInstalledTreeWorksAfterAMove "" installed install)
add_step(TheArchiveWorksWhereverItIsUnpacked "" "" unpack_archive)
add_step(HostsBuildWithCMakeAndPkgConfig installed "" build_hosts)
add_step(TheGuideLeadsToAPassingCheck installed "" follow_guide)

set(samples tiny acme panels npu)
set(acme_options --set acme.RmsNorm:features=19)
if(TARGET sample_opencl)
  list(APPEND samples opencl)
endif()
set(partitioners \"npu\")
if(TARGET sample_xnnpack)
  list(APPEND samples xnnpack)
  string(APPEND partitioners ,\"xnnpack\")
endif()
foreach(sample IN LISTS samples)
  add_step(Builds.${sample} installed built build_sample ${sample})
  add_step(PassesCheck.${sample} built "" check_sample ${sample} ${${sample}_options})
endforeach()

add_executable(kit_tests partitions_test.cpp samples_test.cpp)
target_link_libraries(kit_tests PRIVATE opdock_test_support GTest::gtest_main)
target_compile_definitions(kit_tests PRIVATE KIT_WORK="${work}" KIT_PARTITIONERS=${partitioners})
add_dependencies(kit_tests opdock_nn opdock_reference)
if(TARGET sample_opencl)
  find_package(OpenCL REQUIRED)
  target_sources(kit_tests PRIVATE opencl_test.cpp)
  target_link_libraries(kit_tests PRIVATE OpenCL::OpenCL)
endif()
gtest_discover_tests(kit_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  PROPERTIES FIXTURES_REQUIRED built
  ENVIRONMENT LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/driver-leaks.txt)
