// The C functions of blocks.
#include <filesystem>

#include "core/api/boundary.hpp"
#include "core/blocks/block_call.hpp"
#include "core/blocks/block_trace.hpp"
#include "core/blocks/parameters.hpp"
#include "core/blocks/summary.hpp"
#include "core/eager/call.hpp"
#include "core/gradients/tape.hpp"
#include "core/memory/leaves.hpp"
#include "core/memory/values.hpp"

using namespace opdock::core;

namespace {

// Runs make(&block), a plugin's callback.
template <class Make>
void make_block(od_block** result, const Make& make, std::string file = "") {
  od_block*& slot = result_slot(result);
  od_block* block = nullptr;
  opdock::check(od_get_api(), make(&block));
  slot = given(block, "the block that the plugin made");
  if (auto* own = static_cast<Block*>(block); own->is_unique()) own->set_file(std::move(file));
}

}  // namespace

od_error* od_block_create(od_runtime* runtime, const od_block_def* definition, od_block** block) {
  return guarded([&] {
    od_block*& slot = result_slot(block);
    slot =
        make_ref<Block>(unwrap(runtime), opdock::registry::read_sized(definition, "the definition"))
            .detach();
  });
}

od_error* od_block_make(od_context* context, const char* type, const od_value* options,
                        int32_t option_count, od_block** block) {
  return entering(context, [&](Context& own) {
    const od_block_type_def& maker = own.dispatcher().catalog().block_type(given(type, "the type"));
    check_options(options, option_count);
    make_block(block, [&](od_block** made) {
      return maker.make(maker.state, context, options, option_count, made);
    });
  });
}

od_error* od_block_load(od_context* context, const char* path, const od_value* options,
                        int32_t option_count, od_block** block) {
  return entering(context, [&](Context& own) {
    const od_format_def& format = own.dispatcher().catalog().format_for(given(path, "the path"));
    check_options(options, option_count);
    own.announce_long_work();
    make_block(
        block,
        [&](od_block** made) {
          return format.load(format.state, context, path, options, option_count, made);
        },
        std::filesystem::absolute(path).lexically_normal());
  });
}

od_error* od_block_load_bytes(od_context* context, const char* format, const od_bytes* files,
                              int32_t file_count, const od_value* options, int32_t option_count,
                              od_block** block) {
  return entering(context, [&](Context& own) {
    const od_format_def& reader = own.dispatcher().catalog().format(given(format, "the format"));
    if (reader.load_bytes == nullptr)
      opdock::fail(OD_UNSUPPORTED, "the format ", reader.name, " can only be read from a file");
    if (file_count < 1)
      opdock::fail(OD_INVALID_ARGUMENT, "the first file must be the model, but there is none");
    for (const od_bytes& file : given(files, file_count, "the files")) {
      given(static_cast<const std::byte*>(file.data), file.size, "a file's bytes");
      if (&file != files) given(file.name, "a file's name");
    }
    check_options(options, option_count);
    own.announce_long_work();
    make_block(
        block,
        [&](od_block** made) {
          return reader.load_bytes(reader.state, context, files, file_count, options, option_count,
                                   made);
        },
        opdock::registry::or_empty(files[0].name));
  });
}

od_error* od_model_describe(od_context* context, const char* path, od_value* report) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(report);
    const od_format_def& format = own.dispatcher().catalog().format_for(given(path, "the path"));
    if (format.describe == nullptr)
      opdock::fail(OD_UNSUPPORTED, "the format ", format.name, " cannot describe its files");
    own.announce_long_work();
    opdock::check(od_get_api(), format.describe(format.state, context, path, &slot));
  });
}

od_error* od_block_copy(od_block* block, od_block** copy) {
  return guarded([&] {
    od_block*& slot = result_slot(copy);
    slot = make_ref<Block>(&unwrap(block)).detach();
  });
}

od_error* od_context_abandon_trace(od_context* context, const char* cause) {
  return guarded([&] { stop_tracing(unwrap(context), given(cause, "the cause")); });
}

void od_block_retain(od_block* block) {
  if (block != nullptr) intrusive_ptr_add_ref(static_cast<Block*>(block));
}

void od_block_release(od_block* block) {
  if (block != nullptr) intrusive_ptr_release(static_cast<Block*>(block));
}

od_error* od_block_call(od_context* context, od_block* block, const od_value* arguments,
                        int32_t argument_count, od_value* result) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(result);
    slot = unwrap(block).call(own, given(arguments, argument_count, "the arguments"));
  });
}

od_error* od_block_call_part(od_context* context, od_block* self, const od_part_def* part,
                             const od_value* arguments, int32_t argument_count, od_value* result) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(result);
    Block& block = unwrap(self);
    const od_part_def definition = opdock::registry::read_sized(part, "the part");
    opdock::registry::check_flags(definition.flags, OD_PART_STEERS, "the part");
    given(definition.forward, "the part's forward");
    if (own.block_frame == nullptr || &own.runtime() != &block.runtime())
      opdock::fail(OD_INVALID_ARGUMENT, "only the forward of a block can call a part of it");
    slot = block.call_part(own, definition, given(arguments, argument_count, "the arguments"));
  });
}

od_error* od_block_call_into(od_context* context, od_block* block, const od_value* arguments,
                             int32_t argument_count, od_tensor* const* outputs,
                             int32_t output_count) {
  return entering(context, [&](Context& own) {
    const std::span<const od_value> values = given(arguments, argument_count, "the arguments");
    const StackArray<TensorRef, 4> targets(given(outputs, output_count, "the outputs").size());
    if (own.recording) {
      opdock::fail(OD_INVALID_ARGUMENT, unwrap(block).type(),
                   ": a result in the host's memory cannot be recorded; pause the record");
    }
    stop_tracing(own, "it writes into the host's memory");
    for (TensorRef& target : targets.span()) target = &real(own, unwrap(*outputs++));
    const Leaves leaves(values);
    const StackArray<Tensor*> inputs(leaves.tensors().size());
    for (size_t i = 0; i < inputs.span().size(); ++i) inputs[i] = &real(own, *leaves.tensors()[i]);
    check_destinations(unwrap(block).type(), inputs.span(), targets.span());
    const Outputs destinations = targets.span();
    unwrap(block).call(own, values, &destinations);
  });
}

od_error* od_block_hybridize(od_block* block, int32_t active) {
  return guarded([&] { unwrap(block).hybridize(active != 0); });
}

od_error* od_block_set_inference_mode(od_block* block, int32_t active) {
  return guarded([&] { unwrap(block).set_inference_mode(active != 0); });
}

od_error* od_block_configure(od_block* block, const char* policy_file, const char* policy_text) {
  return guarded([&] {
    unwrap(block).configure(opdock::registry::PolicySource::of(policy_file, policy_text));
  });
}

od_error* od_block_invalidate(od_block* block) {
  return guarded([&] { unwrap(block).change_structure(); });
}

od_error* od_block_set_parameter(od_context* context, od_block* block, const char* name,
                                 od_tensor* tensor) {
  return guarded([&] {
    Block& owner = unwrap(block);
    given(name, "the name");
    auto* value = static_cast<Tensor*>(tensor);
    auto* own = static_cast<Context*>(context);
    if (own != nullptr && &own->runtime() == &owner.runtime() && value != nullptr) {
      BlockTrace* trace = BlockTrace::of(*own);
      if (trace != nullptr && trace->assign(owner, name, *value)) return;
      value = &real(*own, *value);
    }
    owner.set_parameter(name, value);
  });
}

od_error* od_block_attach(od_block* block, const char* name, od_grad_mode mode) {
  return guarded(
      [&] { attach_parameters(unwrap(block), given(name, "the name"), checked_mode(mode)); });
}

od_error* od_block_parameter(od_context* context, od_block* block, const char* name,
                             od_tensor** tensor) {
  return guarded([&] {
    od_tensor*& slot = result_slot(tensor);
    Block& owner = unwrap(block);
    given(name, "the name");
    auto* own = static_cast<Context*>(context);
    if (own == nullptr || own->block_frame == nullptr || &own->runtime() != &owner.runtime()) {
      slot = owner.parameter(name).detach();
    } else if (BlockTrace* trace = BlockTrace::of(*own)) {
      slot = trace->parameter(owner, name).detach();
    } else {
      slot = owner.parameter_on(*own, name, &call_device(*own)).detach();
    }
  });
}

od_error* od_block_defer_parameter(od_block* block, const od_port* parameter) {
  return guarded([&] { unwrap(block).defer_parameter(Port::read(parameter)); });
}

od_error* od_block_init_parameter(od_context* context, od_block* block, const char* name,
                                  od_tensor* tensor) {
  return entering(context, [&](Context& own) {
    unwrap(block).init_parameter(own, given(name, "the name"), real(own, unwrap(tensor)));
  });
}

od_error* od_block_set_parameters(od_context* context, od_block* block, const od_value* map,
                                  uint32_t flags) {
  return entering(context, [&](Context& own) {
    stop_tracing(own, "it sets parameters");
    set_parameters(own, unwrap(block), checked_value(map, "the map"), flags, "the map");
  });
}

od_error* od_block_set_child(od_block* block, const char* name, od_block* child) {
  return guarded(
      [&] { unwrap(block).set_child(given(name, "the name"), static_cast<Block*>(child)); });
}

od_error* od_block_child(od_block* block, const char* name, od_block** child) {
  return guarded([&] {
    od_block*& slot = result_slot(child);
    slot = unwrap(block).child(given(name, "the name")).detach();
  });
}

int32_t od_block_child_count(const od_block* block) {
  return block != nullptr ? static_cast<const Block*>(block)->child_count() : 0;
}

od_error* od_block_report(od_block* block, od_value* report) {
  return guarded([&] {
    od_value& slot = result_slot(report);
    slot = to_owned(unwrap(block).report());
  });
}

od_error* od_block_add_hook(od_block* block, const od_hook_def* hook, int64_t* id) {
  return guarded([&] {
    int64_t& slot = result_slot(id);
    slot = unwrap(block).add_hook(opdock::registry::read_sized(hook, "the hook"));
  });
}

od_error* od_block_remove_hook(od_block* block, int64_t id) {
  return guarded([&] { unwrap(block).remove_hook(id); });
}

od_error* od_block_summary(od_context* context, od_block* block, const od_value* arguments,
                           od_value* summary) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(summary);
    std::optional<std::span<const od_value>> values;
    if (arguments != nullptr) {
      if (arguments->kind != OD_TUPLE) opdock::fail(OD_WRONG_TYPE, "the arguments are not a tuple");
      values = checked_items(*arguments, 0);
    }
    slot = to_owned(summarize(own, unwrap(block), values));
  });
}
