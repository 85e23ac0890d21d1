// Registering what is written with tensors: operators, block types and file formats.
#pragma once

#include "opdock/cpp/block.hpp"
#include "opdock/cpp/operator.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock {

namespace detail {

template <class Payload>
struct Bound {
  const od_api* api;
  Payload payload;
};

template <class Payload>
void* bind(Registrar& registrar, Payload payload) {
  return &registrar.keep<Bound<Payload>>(Bound<Payload>{registrar.api(), std::move(payload)});
}

inline Value container(const od_api* api, od_kind kind, const od_value* items, int32_t count) {
  return {api, od_value{nullptr, kind, count, {.items = items}}};
}

inline od_error* infer(void* state, const od_signature* call, od_inference* raw) {
  const auto& bound = *static_cast<Bound<OperatorDef>*>(state);
  return guard(bound.api, [&] {
    Inference inference(bound.api, call, raw);
    bound.payload.infer(inference);
  });
}

inline od_error* decompose(void* state, od_context* context, const od_signature* call,
                           od_tensor* const* inputs, od_tensor** outputs) {
  const auto& bound = *static_cast<Bound<OperatorDef>*>(state);
  return guard(bound.api, [&] {
    const ContextScope scope(bound.api, context);
    std::vector<Tensor> tensors(call->input_count);
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = Tensor::retained(bound.api, inputs[i]);
    std::vector<Tensor> results = bound.payload.decompose(Signature(call), tensors);
    if (std::ssize(results) != call->output_count) {
      fail(OD_FAILED, "the decomposition gave ", results.size(), " results, not ",
           call->output_count);
    }
    for (Tensor& result : results) *outputs++ = result.release();
  });
}

inline od_error* derive(void* state, od_context* context, const od_derivation* raw,
                        od_tensor** gradients) {
  const auto& bound = *static_cast<Bound<OperatorDef>*>(state);
  return guard(bound.api, [&] {
    const ContextScope scope(bound.api, context);
    Derivation derivation(bound.api, raw, gradients);
    bound.payload.gradient(derivation);
  });
}

}  // namespace detail

inline void add_operator(Registrar& registrar, const OperatorDef& op) {
  std::vector<LentValues> fallbacks;
  std::vector<od_attribute_def> attributes;
  std::vector<const od_attribute_def*> pointers;
  attributes.reserve(op.attributes.size());
  for (const AttributeDef& attribute : op.attributes) {
    attributes.push_back({sizeof(od_attribute_def), attribute.flags, attribute.name.c_str(),
                          attribute.kind, attribute.since,
                          fallbacks.emplace_back(attribute.fallback).data()});
    pointers.push_back(&attributes.back());
  }
  auto definition = sized<od_operator_def>();
  definition.flags = op.flags;
  definition.name = op.name.c_str();
  definition.summary = op.summary.c_str();
  definition.version = op.version;
  definition.min_inputs = op.min_inputs;
  definition.max_inputs = op.max_inputs;
  definition.attribute_count = static_cast<int32_t>(pointers.size());
  definition.attributes = pointers.data();
  definition.weights = op.weights;
  definition.state = detail::bind(registrar, op);
  definition.infer = op.infer ? detail::infer : nullptr;
  definition.decompose = op.decompose ? detail::decompose : nullptr;
  definition.gradient = op.gradient ? detail::derive : nullptr;
  definition.saves = op.saves.data();
  definition.save_count = std::ssize(op.saves);
  registrar.api()->register_operator(registrar.get(), &definition);
}

// `make` gets its options as a map.
inline void add_block_type(Registrar& registrar, const std::string& name,
                           std::function<Block(const Value& options)> make) {
  using Bound = detail::Bound<decltype(make)>;
  auto definition = sized<od_block_type_def>();
  definition.name = name.c_str();
  definition.state = detail::bind(registrar, std::move(make));
  definition.make = [](void* state, od_context* context, const od_value* options, int32_t count,
                       od_block** block) {
    const auto& bound = *static_cast<Bound*>(state);
    return guard(bound.api, [&] {
      const ContextScope scope(bound.api, context);
      *block = bound.payload(detail::container(bound.api, OD_MAP, options, count)).release();
    });
  };
  registrar.api()->register_block_type(registrar.get(), &definition);
}

// See od_format_def. `arguments` is as for a block's forward, and `options` is a map.
struct Format {
  // See od_saving.
  struct Write : std::function<void(std::string_view bytes)> {
    using function::function;

    std::string data_name;  // of the second file
    function data;
  };

  std::function<Block(const std::string& path, const Value& options)> load;
  std::function<void(const Block& block, const Value& arguments, const Value& options,
                     const Write& write)>
      save{};
  std::function<Block(std::span<const od_bytes> files, const Value& options)> load_bytes{};
  std::function<Value(const std::string& path)> describe{};
};

inline void add_format(Registrar& registrar, const std::string& name, const std::string& extension,
                       Format format) {
  using Bound = detail::Bound<Format>;
  auto definition = sized<od_format_def>();
  definition.name = name.c_str();
  definition.extension = extension.c_str();
  definition.load = [](void* state, od_context* context, const char* path, const od_value* options,
                       int32_t count, od_block** block) {
    const auto& bound = *static_cast<Bound*>(state);
    return guard(bound.api, [&] {
      const ContextScope scope(bound.api, context);
      const Value map = detail::container(bound.api, OD_MAP, options, count);
      *block = bound.payload.load(path, map).release();
    });
  };
  const auto save = [](void* state, od_context* context, const od_saving* saving) {
    const od_api* api = static_cast<Bound*>(state)->api;
    return guard(api, [&] {
      const ContextScope scope(api, context);
      api->block_retain(saving->block);
      const Block block(api, saving->block);
      const auto writer = [&](decltype(saving->write) take) {
        return [=](std::string_view bytes) {
          check(api, take(saving->sink, bytes.data(), std::ssize(bytes)));
        };
      };
      Format::Write write = writer(saving->write);
      if (saving->struct_size > offsetof(od_saving, write_data)) {
        write.data_name = text(saving->name, ".data");
        write.data = writer(saving->write_data);
      }
      static_cast<Bound*>(state)->payload.save(
          block, detail::container(api, OD_TUPLE, saving->arguments, saving->argument_count),
          detail::container(api, OD_MAP, saving->options, saving->option_count), write);
    });
  };
  const auto load_bytes = [](void* state, od_context* context, const od_bytes* files,
                             int32_t file_count, const od_value* options, int32_t count,
                             od_block** block) {
    const auto& bound = *static_cast<Bound*>(state);
    return guard(bound.api, [&] {
      const ContextScope scope(bound.api, context);
      const Value map = detail::container(bound.api, OD_MAP, options, count);
      *block = bound.payload.load_bytes({files, files + file_count}, map).release();
    });
  };
  const auto describe = [](void* state, od_context* context, const char* path, od_value* report) {
    const auto& bound = *static_cast<Bound*>(state);
    return guard(bound.api, [&] {
      const ContextScope scope(bound.api, context);
      const Value made = bound.payload.describe(path);
      check(bound.api, bound.api->value_copy(LentValues(made).data(), report));
    });
  };
  if (format.describe) definition.describe = describe;
  if (format.load_bytes) definition.load_bytes = load_bytes;
  if (format.save) definition.save = save;
  definition.state = detail::bind(registrar, std::move(format));
  registrar.api()->register_format(registrar.get(), &definition);
}

}  // namespace opdock
