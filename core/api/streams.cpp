// The C functions of streams.
#include "core/api/boundary.hpp"
#include "core/eager/host_data.hpp"
#include "core/streams/analysis/build.hpp"
#include "core/streams/push/settling.hpp"
#include "core/streams/push/stream.hpp"
#include "registry/spelling.hpp"

using namespace opdock::core;
using opdock::fail;
using opdock::named;
using opdock::Value;

namespace {

Stream& stream_of(od_stream* stream) { return *static_cast<Stream*>(given(stream, "the stream")); }
const Stream& stream_of(const od_stream* stream) {
  return *static_cast<const Stream*>(given(stream, "the stream"));
}

Value describe(const std::vector<StreamPort>& ports, bool are_outputs) {
  Value list = Value::list();
  for (const StreamPort& port : ports) {
    Value map =
        Value::map({named("name", port.name), named("dtype", opdock::name_of(port.signal.dtype)),
                    named("shape", port.signal.shape_with(OD_UNKNOWN)),
                    named("time_axis", port.signal.axis), named("frames", port.frames)});
    if (are_outputs) map.push_back(named("most_frames", port.most_frames));
    list.push_back(std::move(map));
  }
  return list;
}

Value describe(const StreamModel& model) {
  int64_t kernels = 0;
  bool is_real_time = true;
  for (const Stage& stage : model.stages) {
    kernels += static_cast<int64_t>(stage.plans.front().second.kernel_count());
    for (const auto& entry : stage.plans)
      is_real_time = is_real_time && entry.second.is_real_time();
  }
  const int64_t silence =
      model.settled ? model.settled->frames().value_or(model.silence) : model.silence;
  return Value::map(
      {named("inputs", describe(model.inputs, false)),
       named("outputs", describe(model.outputs, true)), named("largest_push", model.largest_push),
       named("granule", model.granule), named("period", model.period),
       named("whole_multiple", model.whole_multiple), named("lookahead", model.lookahead),
       named("silence", silence), named("real_time", is_real_time), named("kernels", kernels),
       named("rings", std::ranges::count(model.rings, false, &Ring::is_transient)),
       named("state_bytes", model.first_state.size()), named("work_bytes", model.work_bytes)});
}

// The chunk of each input, plain and on the CPU. Returns the frames of the first.
int64_t take_chunks(Context& context, const StreamModel& model, std::span<const od_value> arguments,
                    Outputs chunks) {
  const auto refuse = [&](const auto&... what) {
    std::vector<std::string> names(model.inputs.size());
    std::ranges::transform(model.inputs, names.begin(), &StreamPort::name);
    fail(OD_INVALID_ARGUMENT, "a push takes one tensor for each of ",
         opdock::registry::listed(names), ", but got ", what...);
  };
  if (arguments.size() != chunks.size()) refuse(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const od_value& value = arguments[i];
    const size_t at =
        value.key == nullptr
            ? i
            : std::ranges::find(model.inputs, value.key, &StreamPort::name) - model.inputs.begin();
    if (at == chunks.size() || chunks[at])
      refuse('"', value.key != nullptr ? value.key : model.inputs[i].name, '"');
    if (value.kind != OD_TENSOR) refuse(Value::name_of_kind(value.kind));
    Tensor& chunk = real(context, ::opdock::core::unwrap(value.as.tensor));
    const bool is_ready = chunk.device().is_host() && chunk.desc().is_plain();
    chunks[at] = is_ready ? &chunk : to(context, chunk, &context.runtime().cpu(), "plain");
  }
  const Descriptor& first = chunks[0]->desc();
  const int axis = model.inputs[0].signal.axis;
  const int64_t frames = axis < first.rank() ? first.extent(axis) : 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const StreamPort& port = model.inputs[i];
    const Descriptor& desc = chunks[i]->desc();
    const opdock::Shape shape =
        port.signal.shape_with(i == 0 ? frames : frames / model.granule * port.frames);
    if (desc.dtype() != port.signal.dtype || !std::ranges::equal(desc.shape(), shape)) {
      fail(desc.dtype() != port.signal.dtype ? OD_WRONG_TYPE : OD_INVALID_ARGUMENT,
           "the chunk of \"", port.name, "\" is ", opdock::name_of(desc.dtype()), ' ', desc.shape(),
           ", but must be ", opdock::name_of(port.signal.dtype), ' ', shape);
    }
  }
  return frames;
}

od_value call(Context& context, Stream& stream,
              std::optional<std::span<const od_value>> arguments) {
  const StreamModel& model = stream.model();
  const StackArray<TensorRef, 2> chunks(arguments ? model.inputs.size() : 0);
  std::optional<int64_t> frames;
  if (arguments) frames = take_chunks(context, model, *arguments, chunks.span());
  Few<const void*> inputs;
  for (const TensorRef& chunk : chunks.span()) inputs.push_back(chunk->data());

  const std::span<const int64_t> expected = stream.expect(frames);
  Few<int64_t> counts(expected.begin(), expected.end());
  const StackArray<TensorRef, 2> results(counts.size());
  Few<void*> outputs;
  Few<od_value> items;
  for (size_t i = 0; i < counts.size(); ++i) {
    const Signal& signal = model.outputs[i].signal;
    results[i] = context.allocate(context.intern(plain_descriptor(
        opdock::raw(signal.dtype), signal.shape_with(counts[i]), context.runtime().cpu())));
    outputs.push_back(results[i]->data());
    items.push_back({nullptr, OD_TENSOR, 0, {.tensor = results[i].get()}});
  }
  OwnedValue result(copy_value(items.size() == 1 ? items[0] : tuple_of(span_of(items))));
  context.announce_long_work();
  stream.push_for(context, frames,
                  {span_of(inputs), span_of(outputs), {counts.data(), counts.size()}});
  return result.release();
}

// Runs body(context, stream) as one call on a context of the stream's runtime.
template <class Handle, class Body>
od_error* with_stream(od_context* context, Handle* stream, const Body& body) {
  return entering(context, [&](Context& own) {
    if (stream_of(stream).model().runtime != &own.runtime())
      fail(OD_INVALID_ARGUMENT, "the stream belongs to another runtime");
    stop_tracing(own, "it uses a stream");
    body(own, stream_of(stream));
  });
}

}  // namespace

od_error* od_stream_create(od_context* context, od_block* block, const od_stream_def* definition,
                           od_stream** stream) {
  return entering(context, [&](Context& own) {
    od_stream*& slot = result_slot(stream);
    const od_stream_def whole = opdock::registry::read_sized(definition, "the definition");
    slot =
        std::make_unique<Stream>(stream_model(own, opdock::core::unwrap(block), whole)).release();
  });
}

od_error* od_stream_copy(const od_stream* stream, od_stream** copy) {
  return guarded([&] {
    od_stream*& slot = result_slot(copy);
    slot = std::make_unique<Stream>(stream_of(stream)).release();
  });
}

void od_stream_release(od_stream* stream) {
  std::default_delete<Stream>()(static_cast<Stream*>(stream));
}

od_error* od_stream_report(const od_stream* stream, od_value* report) {
  return guarded([&] {
    od_value& slot = result_slot(report);
    slot = to_owned(describe(stream_of(stream).model()));
  });
}

od_error* od_stream_push(od_stream* stream, const void* const* inputs, int32_t input_count,
                         int64_t frames, void* const* outputs, int64_t* output_frames,
                         int32_t output_count) {
  return guarded([&] {
    stream_of(stream).push(frames, {given(inputs, input_count, "the inputs"),
                                    given(outputs, output_count, "the outputs"),
                                    given(output_frames, output_count, "the outputs' frames")});
  });
}

od_error* od_stream_flush(od_stream* stream, void* const* outputs, int64_t* output_frames,
                          int32_t output_count) {
  return guarded([&] {
    stream_of(stream).push(std::nullopt,
                           {{},
                            given(outputs, output_count, "the outputs"),
                            given(output_frames, output_count, "the outputs' frames")});
  });
}

od_error* od_stream_push_tensors(od_context* context, od_stream* stream, const od_value* arguments,
                                 int32_t argument_count, od_value* result) {
  return with_stream(context, stream, [&](Context& own, Stream& pushed) {
    od_value& slot = result_slot(result);
    slot = call(own, pushed, given(arguments, argument_count, "the arguments"));
  });
}

od_error* od_stream_flush_tensors(od_context* context, od_stream* stream, od_value* result) {
  return with_stream(context, stream, [&](Context& own, Stream& flushed) {
    od_value& slot = result_slot(result);
    slot = call(own, flushed, std::nullopt);
  });
}

int64_t od_stream_delay(const od_stream* stream) {
  return stream != nullptr ? stream_of(stream).delay() : 0;
}

void od_stream_reset(od_stream* stream) {
  if (stream != nullptr) stream_of(stream).reset();
}

od_error* od_stream_prime(od_stream* stream) {
  return guarded([&] { stream_of(stream).prime(); });
}

od_error* od_stream_state(od_context* context, const od_stream* stream, od_value* state) {
  return with_stream(context, stream, [&](Context& own, const Stream& asked) {
    od_value& slot = result_slot(state);
    slot = to_owned(asked.state().to_map(own));
  });
}

od_error* od_stream_set_state(od_context* context, od_stream* stream, const od_value* state) {
  return with_stream(context, stream, [&](Context& own, Stream& changed) {
    changed.set_state(
        StreamState::from_map(own, changed.model(), checked_value(state, "the state")));
  });
}
