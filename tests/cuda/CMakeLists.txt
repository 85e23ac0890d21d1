# The plugin's own sources, on an emulation of CUDA, with AddressSanitizer. It needs no toolkit.
set(plugin ${PROJECT_SOURCE_DIR}/plugins/cuda)
set(kernels attention direct map move quantized random reduce sequences sorting)
list(TRANSFORM kernels REPLACE ".+" ${plugin}/device/\\0.cu)
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-Wno-unknown-pragmas;-fno-strict-aliasing")
# Its frames would be left poisoned by the jumps between fibers.
set_source_files_properties(emulation/grid.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

add_library(opdock_cuda_emulation SHARED ${kernels} ${plugin}/space.cpp
  emulation/grid.cpp emulation/libraries.cpp emulation/runtime.cpp)
target_include_directories(opdock_cuda_emulation PRIVATE emulation)
target_link_libraries(opdock_cuda_emulation PRIVATE opdock_cuda_planning)
set_target_properties(opdock_cuda_emulation PROPERTIES
  UNITY_BUILD OFF OUTPUT_NAME cuda PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# A misaligned vector is a fault on a GPU.
target_compile_options(opdock_cuda_emulation PRIVATE
  -O1 -fsanitize=address,alignment -fsanitize-undefined-trap-on-error)
target_link_options(opdock_cuda_emulation PUBLIC -fsanitize=address ${OPDOCK_SANITIZER_LINK_OPTIONS})

# In three parts, which run side by side. TF32 is not meant to pass as float32.
set(check opdock_cli check $<TARGET_FILE:opdock_cuda_emulation> --skip kernel/*/*_tf32@cuda)
add_test(NAME Cuda.PassesCheckOnTheEmulation/Fused COMMAND ${check} --only kernel/cuda.* --only fusions)
add_test(NAME Cuda.PassesCheckOnTheEmulation/Direct
  COMMAND ${check} --skip kernel/cuda.* --only kernel/*/direct@cuda)
add_test(NAME Cuda.PassesCheckOnTheEmulation/Rest
  COMMAND ${check} --skip kernel/cuda.* --skip fusions --skip kernel/*/direct@cuda)
# The command itself may have no sanitizer, whose library must come first.
foreach(part IN ITEMS Fused Direct Rest)
  set_tests_properties(Cuda.PassesCheckOnTheEmulation/${part} PROPERTIES
    ENVIRONMENT LD_PRELOAD=${OPDOCK_SANITIZER_LIBRARY})
endforeach()

opdock_add_tests(cuda cases_test.cpp device_test.cpp fusion_test.cpp)
target_link_libraries(cuda_tests PRIVATE opdock_cuda_emulation)
target_include_directories(cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_compile_definitions(cuda_tests PRIVATE
  OPDOCK_EMULATION="$<TARGET_FILE:opdock_cuda_emulation>"
  OPDOCK_BUNDLED="$<TARGET_FILE_DIR:opdock_reference>")
add_dependencies(cuda_tests opdock_nn opdock_reference)
if(TARGET opdock_cuda)
  target_compile_definitions(cuda_tests PRIVATE OPDOCK_HAS_CUDA)
  add_dependencies(cuda_tests opdock_cuda)
endif()

foreach(program IN ITEMS bench models)
  add_executable(cuda_${program} gpu/${program}.cpp)
  target_link_libraries(cuda_${program} PRIVATE opdock::opdock)
  target_compile_options(cuda_${program} PRIVATE -Og)
endforeach()

# The Python tests that use the emulation find it by these.
set_property(GLOBAL PROPERTY OPDOCK_EMULATION_ENVIRONMENT
  OPDOCK_EMULATION=$<TARGET_FILE:opdock_cuda_emulation>
  OPDOCK_EMULATION_PRELOAD=${OPDOCK_SANITIZER_LIBRARY})
