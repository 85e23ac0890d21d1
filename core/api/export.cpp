// The C functions by which a block's computation leaves the runtime.
#include <set>

#include "core/api/boundary.hpp"
#include "core/base/file.hpp"
#include "core/blocks/describe.hpp"
#include "core/memory/leaves.hpp"

using namespace opdock::core;

namespace {

Trace::Keeps keeping(const od_value* operators) {
  if (operators == nullptr) return [](const Operator& /*op*/) { return true; };
  const opdock::Value list = checked_value(operators, "the operators");
  std::set<std::string> names;
  for (const opdock::Value& name : list.items()) names.insert(name.string());
  return [names = std::move(names)](const Operator& op) { return names.contains(op.name); };
}

od_error* write_to_file(void* file, const void* data, int64_t bytes) {
  return guarded([&] {
    static_cast<AtomicFile*>(given(file, "the sink"))
        ->write(given(static_cast<const std::byte*>(data), bytes, "the bytes"));
  });
}

}  // namespace

od_error* od_block_trace(od_context* context, od_block* block, const od_value* arguments,
                         int32_t argument_count, const od_value* operators, od_value* graph) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(graph);
    own.announce_long_work();
    slot = to_owned(describe_trace(
        own, unwrap(block), given(arguments, argument_count, "the arguments"), keeping(operators)));
  });
}

od_error* od_block_save(od_context* context, od_block* block, const char* path,
                        const od_value* arguments, int32_t argument_count, const od_value* options,
                        int32_t option_count) {
  return entering(context, [&](Context& own) {
    const od_format_def format = own.dispatcher().catalog().format_for(given(path, "the path"));
    if (format.save == nullptr) {
      opdock::fail(OD_UNSUPPORTED, path, ": the format ", format.name, " can only be read");
    }
    const Leaves checked(given(arguments, argument_count, "the arguments"));
    check_options(options, option_count);
    stop_tracing(own, "it reads or writes a file");
    own.announce_long_work();
    const Override inferring(own.training, false);
    const Override paused(own.recording, false);
    AtomicFile file(path);
    const od_saving saving{sizeof saving, 0,       &unwrap(block), argument_count, option_count,
                           arguments,     options, write_to_file,  &file};
    opdock::check(od_get_api(), format.save(format.state, context, &saving));
    file.commit();
  });
}
