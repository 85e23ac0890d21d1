find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(sndfile REQUIRED IMPORTED_TARGET GLOBAL sndfile)
pkg_check_modules(soxr REQUIRED IMPORTED_TARGET soxr)

add_library(opdock_npy STATIC input_file.cpp npy.cpp)
target_include_directories(opdock_npy PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(opdock_npy PUBLIC opdock::abi)

add_subdirectory(check)

add_executable(opdock_cli
  bench.cpp dims.cpp explain.cpp graphviz.cpp info.cpp inputs.cpp json.cpp main.cpp model.cpp
  output_dir.cpp picture.cpp plugins.cpp policy.cpp ports.cpp run.cpp sound.cpp stream.cpp summary.cpp
  timing.cpp wav.cpp words.cpp)
target_link_libraries(opdock_cli PRIVATE
  opdock::opdock opdock_checker opdock_npy CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
  PkgConfig::sndfile PkgConfig::soxr)
target_compile_definitions(opdock_cli PRIVATE OPDOCK_VERSION="${PROJECT_VERSION}")
set_target_properties(opdock_cli PROPERTIES OUTPUT_NAME opdock BUILD_RPATH_USE_ORIGIN ON)
# These are mostly their libraries' templates, and run once.
set_source_files_properties(main.cpp json.cpp policy.cpp PROPERTIES COMPILE_OPTIONS -Og)

target_sources(opdock_cli PRIVATE
  tune/contender.cpp tune/proposals.cpp tune/rules.cpp tune/search.cpp tune/tune.cpp)
target_link_libraries(opdock_cli PRIVATE opdock_toml)
