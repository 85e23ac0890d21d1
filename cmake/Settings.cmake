# What every target of this tree shares.

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
# Hot loops are vectorized by hand, so -O3 would only add size and build time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Most of a compiler's time goes to the headers, and to the same templates again in each source. So
# the sources of a target are compiled in batches, and their private names must differ.
option(CMAKE_UNITY_BUILD "Compile the sources of a target in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16 CACHE STRING "The most sources in such a batch")

# The build tree has the shape of an installed one: plugins are found beside libopdock.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(OPDOCK_PLUGIN_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opdock)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
# Unique symbols cannot be made local, as opdock::embedded needs.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
# Small, but for the code that every element goes through.
if(OPDOCK_EMBEDDED)
  add_compile_options(-Os $<$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,12>:-Oz>
    -fno-asynchronous-unwind-tables $<$<COMPILE_LANGUAGE:CXX>:-fno-rtti>)
  set(OPDOCK_HOT_OPTIONS -O2)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND OPDOCK_HOT_OPTIONS -falign-functions=1 -falign-jumps=1 -freorder-blocks-algorithm=simple)
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
      add_compile_options(-mstringop-strategy=libcall)  # the shortest way to copy is a slow one
    endif()
  endif()
endif()
if(OPDOCK_SANITIZE)
  add_compile_options(-fsanitize=${OPDOCK_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${OPDOCK_SANITIZE})
endif()

# AddressSanitizer's shared library, for programs that are not linked to it.
set(sanitizer asan)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(sanitizer clang_rt.asan-${CMAKE_SYSTEM_PROCESSOR})
endif()
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${sanitizer}.so
  OUTPUT_VARIABLE OPDOCK_SANITIZER_LIBRARY OUTPUT_STRIP_TRAILING_WHITESPACE)

# clang links a sanitizer into programs alone, which leaves a plugin's uses of it undefined.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND OPDOCK_SANITIZE MATCHES thread)
  # clang 14's shared ThreadSanitizer crashes as it starts. This comes after `-z defs`, and undoes it.
  string(APPEND CMAKE_C_STANDARD_LIBRARIES " -Wl,-z,undefs")
  string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -Wl,-z,undefs")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  cmake_path(GET OPDOCK_SANITIZER_LIBRARY PARENT_PATH folder)
  # As a RUNPATH it would hide a conda interpreter's own libraries from the plugins.
  set(OPDOCK_SANITIZER_LINK_OPTIONS -shared-libsan -Wl,-rpath,${folder},--disable-new-dtags)
endif()
if(OPDOCK_SANITIZE)
  add_link_options(${OPDOCK_SANITIZER_LINK_OPTIONS})
endif()

find_program(OPDOCK_CCACHE ccache)
if(OPDOCK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, checkouts in different places share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${OPDOCK_CCACHE})
endif()

# Says that an optional plugin is left out; the caller then returns.
function(opdock_skip_plugin plugin missing)
  if(OPDOCK_REQUIRE_ALL)
    message(FATAL_ERROR "The ${plugin} plugin needs ${missing}")
  endif()
  message(STATUS "Leaving out the ${plugin} plugin: it needs ${missing}")
endfunction()
