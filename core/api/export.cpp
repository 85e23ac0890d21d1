// The C functions by which a block's computation leaves the runtime.
#include <filesystem>
#include <set>

#include "core/api/boundary.hpp"
#include "core/base/file.hpp"
#include "core/blocks/describe.hpp"
#include "core/memory/leaves.hpp"

using namespace opdock::core;

namespace {

Capture::Options options_for(const od_value* operators) {
  if (operators == nullptr)
    return {.keeps = [](const Operator& /*op*/) { return true; }, .is_for_export = true};
  const opdock::Value list = checked_value(operators, "the operators");
  std::set<std::string> names;
  for (const opdock::Value& name : list.items()) names.insert(name.string());
  return {.keeps = [names](const Operator& op) { return names.contains(op.name); },
          .follows_sizes = names.contains("integers"),
          .is_for_export = true};
}

struct Sink {
  std::string path;
  AtomicFile file{path};
  std::optional<AtomicFile> data{};
};

template <bool kIsData>
od_error* write_to(void* raw, const void* bytes, int64_t count) {
  return guarded([&] {
    Sink& sink = *static_cast<Sink*>(given(raw, "the sink"));
    if (kIsData && !sink.data) sink.data.emplace(sink.path + ".data");
    (kIsData ? *sink.data : sink.file)
        .write(given(static_cast<const std::byte*>(bytes), count, "the bytes"));
  });
}

}  // namespace

od_error* od_block_trace(od_context* context, od_block* block, const od_value* arguments,
                         int32_t argument_count, const od_value* operators, od_value* graph) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(graph);
    own.announce_long_work();
    slot = to_owned(describe_trace(own, unwrap(block),
                                   given(arguments, argument_count, "the arguments"),
                                   options_for(operators)));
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
    Sink sink{path};
    const std::string name = std::filesystem::path(path).filename();
    const od_saving saving{.struct_size = sizeof saving,
                           .reserved = 0,
                           .block = &unwrap(block),
                           .argument_count = argument_count,
                           .option_count = option_count,
                           .arguments = arguments,
                           .options = options,
                           .write = write_to<false>,
                           .sink = &sink,
                           .name = name.c_str(),
                           .write_data = write_to<true>};
    opdock::check(od_get_api(), format.save(format.state, context, &saving));
    sink.file.finish();
    if (sink.data) sink.data->commit();
    sink.file.commit();
  });
}
