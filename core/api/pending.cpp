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

od_error* od_trainer_create(od_context* context, od_block* block, const char* optimizer,
                            const od_value* settings, int32_t setting_count, od_trainer** trainer) {
  return od_error_create(OD_UNSUPPORTED, "trainer_create is not built yet");
}

void od_trainer_retain(od_trainer* trainer) {}

void od_trainer_release(od_trainer* trainer) {}

od_error* od_trainer_configure(od_trainer* trainer, const od_value* settings,
                               int32_t setting_count) {
  return od_error_create(OD_UNSUPPORTED, "trainer_configure is not built yet");
}

od_error* od_trainer_step(od_context* context, od_trainer* trainer) {
  return od_error_create(OD_UNSUPPORTED, "trainer_step is not built yet");
}

od_error* od_trainer_report(od_trainer* trainer, od_value* report) {
  return od_error_create(OD_UNSUPPORTED, "trainer_report is not built yet");
}

od_error* od_trainer_save(od_context* context, od_trainer* trainer, const char* path,
                          const od_value* extra) {
  return od_error_create(OD_UNSUPPORTED, "trainer_save is not built yet");
}

od_error* od_trainer_load(od_context* context, od_trainer* trainer, const char* path,
                          od_value* extra) {
  return od_error_create(OD_UNSUPPORTED, "trainer_load is not built yet");
}
