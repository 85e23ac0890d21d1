get_property(floors GLOBAL PROPERTY OPDOCK_FLOORS)
add_test(NAME Structure.IncludesAndSymbolsRunOneWay
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${floors})

# The C headers are plain C11, and no struct has padding that the compiler chose.
add_library(opdock_c_headers OBJECT headers.c)
target_link_libraries(opdock_c_headers PRIVATE opdock::abi)
target_compile_options(opdock_c_headers PRIVATE -std=c11 -pedantic-errors -Werror=padded)
