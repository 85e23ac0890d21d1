// The C functions that read and write files of tensors.
#include "core/api/boundary.hpp"
#include "core/blocks/parameters.hpp"
#include "core/files/safetensors.hpp"
#include "core/runtime/tracer.hpp"

using namespace opdock::core;

namespace {

// A trace would do it once, where eager calls do it each time.
template <class Body>
od_error* with_file(od_context* context, const char* path, const Body& body) {
  return entering(context, [&](Context& own) {
    stop_tracing(own, "it reads or writes a file");
    own.announce_long_work();
    body(own, std::string(given(path, "the path")));
  });
}

}  // namespace

od_error* od_tensors_save(od_context* context, const char* path, const od_value* map) {
  return with_file(context, path, [&](Context& own, const std::string& file) {
    save_safetensors(own, file, checked_value(map, "the map"));
  });
}

od_error* od_tensors_load(od_context* context, const char* path, od_value* map) {
  return with_file(context, path, [&](Context& own, const std::string& file) {
    od_value& slot = result_slot(map);
    slot = to_owned(load_safetensors(own, file));
  });
}

od_error* od_tensors_save_bytes(od_context* context, const od_value* map, od_tensor** bytes) {
  return with_file(context, "", [&](Context& own, const std::string& /*file*/) {
    od_tensor*& slot = result_slot(bytes);
    slot = save_safetensors(own, checked_value(map, "the map")).detach();
  });
}

od_error* od_tensors_load_bytes(od_context* context, const void* data, int64_t size,
                                od_value* map) {
  return with_file(context, "", [&](Context& own, const std::string& /*file*/) {
    od_value& slot = result_slot(map);
    slot = to_owned(
        load_safetensors(own, given(static_cast<const std::byte*>(data), size, "the bytes")));
  });
}

od_error* od_block_save_parameters(od_context* context, od_block* block, const char* path) {
  return with_file(context, path, [&](Context& own, const std::string& file) {
    save_safetensors(own, file, complete_parameters(unwrap(block)));
  });
}

od_error* od_block_load_parameters(od_context* context, od_block* block, const char* path,
                                   uint32_t flags) {
  return with_file(context, path, [&](Context& own, const std::string& file) {
    set_parameters(own, unwrap(block), load_safetensors(own, file), flags, file);
  });
}
