// Declared in the ABI, and not built yet.
#include "opdock/opdock.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

od_error* od_block_trace(od_context* context, od_block* block, const od_value* arguments,
                         int32_t argument_count, const od_value* operators, od_value* graph) {
  return od_error_create(OD_UNSUPPORTED, "block_trace is not built yet");
}

od_error* od_block_save(od_context* context, od_block* block, const char* path,
                        const od_value* arguments, int32_t argument_count) {
  return od_error_create(OD_UNSUPPORTED, "block_save is not built yet");
}
