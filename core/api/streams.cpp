// The C functions of streams.
#include <deque>

#include "core/api/boundary.hpp"
#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/memory/leaves.hpp"
#include "core/ops/rules.hpp"
#include "core/streams/analysis/build.hpp"
#include "core/streams/push/crowd.hpp"
#include "core/streams/push/handle.hpp"
#include "core/streams/push/settling.hpp"
#include "core/streams/push/stream.hpp"
#include "opdock/cpp/call.hpp"
#include "registry/spelling.hpp"

using namespace opdock::core;
using opdock::fail;
using opdock::named;
using opdock::Value;

namespace {

StreamHandle& handle_of(od_stream* stream) {
  return *static_cast<StreamHandle*>(given(stream, "the stream"));
}
Stream& stream_of(const od_stream* stream) {
  return static_cast<const StreamHandle*>(given(stream, "the stream"))->stream();
}

Value describe(const std::vector<StreamPort>& ports, bool are_outputs) {
  Value list = Value::list();
  for (const StreamPort& port : ports) {
    Value map =
        Value::map({named("name", port.name), named("dtype", opdock::name_of(port.signal.dtype)),
                    named("shape", port.signal.shape_with(OD_UNKNOWN)),
                    named("time_axis", port.signal.axis), named("frames", port.frames)});
    if (are_outputs) map.push_back(named("most_frames", port.most_frames));
    if (are_outputs) map.push_back(named("latency", port.latency));
    list.push_back(std::move(map));
  }
  return list;
}

Value describe(const StreamModel& model) {
  int64_t kernels = 0;
  bool is_real_time = true;
  for (const Stage& stage : model.stages) {
    kernels += static_cast<int64_t>(stage.sizes.front().plan.kernel_count());
    for (const SizedStage& size : stage.sizes)
      is_real_time = is_real_time && size.plan.is_real_time() &&
                     (!size.prologue || size.prologue->is_real_time());
  }
  Value controls = Value::list();
  for (const Control& control : model.controls) {
    const Descriptor& desc = control.first->desc();
    controls.push_back(
        Value::map({named("name", control.name), named("dtype", opdock::name_of(desc.dtype())),
                    named("shape", desc.shape())}));
  }
  const int64_t silence =
      model.settled ? model.settled->frames().value_or(model.silence) : model.silence;
  return Value::map(
      {named("inputs", describe(model.inputs, false)),
       named("outputs", describe(model.outputs, true)), named("controls", std::move(controls)),
       named("latency", model.outputs[0].latency), named("fixed_latency", model.has_fixed_latency),
       named("largest_push", model.largest_push), named("granule", model.granule),
       named("period", model.period), named("whole_multiple", model.whole_multiple),
       named("lookahead", model.lookahead), named("silence", silence),
       named("real_time", is_real_time), named("kernels", kernels),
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

// The tensors of one push or flush. The stream then expects it.
class TensorPush {
 public:
  TensorPush(Context& context, Stream& stream, std::optional<std::span<const od_value>> arguments)
      : chunks_(arguments ? stream.model().inputs.size() : 0) {
    const StreamModel& model = stream.model();
    if (arguments)
      frames_ = take_chunks(context, model, *arguments, {chunks_.data(), chunks_.size()});
    for (const TensorRef& chunk : chunks_) inputs_.push_back(chunk->data());
    const std::span<const int64_t> expected = stream.expect(frames_);
    counts_.assign(expected.begin(), expected.end());
    for (size_t i = 0; i < counts_.size(); ++i) {
      const Signal& signal = model.outputs[i].signal;
      results_.push_back(context.allocate(context.intern(plain_descriptor(
          opdock::raw(signal.dtype), signal.shape_with(counts_[i]), context.runtime().cpu()))));
      outputs_.push_back(results_[i]->data());
      items_.push_back({nullptr, OD_TENSOR, 0, {.tensor = results_[i].get()}});
    }
  }

  std::optional<int64_t> frames() const { return frames_; }
  Stream::Buffers buffers() {
    return {span_of(inputs_), span_of(outputs_), {counts_.data(), counts_.size()}};
  }
  // It borrows from this.
  od_value result() const { return items_.size() == 1 ? items_[0] : tuple_of(span_of(items_)); }

 private:
  Few<TensorRef, 2> chunks_;
  std::optional<int64_t> frames_;
  Few<const void*, 2> inputs_;
  Few<int64_t, 2> counts_;
  Few<TensorRef, 2> results_;
  Few<void*, 2> outputs_;
  Few<od_value, 2> items_;
};

od_value call(Context& context, Stream& stream,
              std::optional<std::span<const od_value>> arguments) {
  TensorPush push(context, stream, arguments);
  OwnedValue result(copy_value(push.result()));
  context.announce_long_work();
  stream.push_for(context, push.frames(), push.buffers());
  return result.release();
}

void require_runtime(const Context& context, const od_stream* stream) {
  if (&static_cast<const StreamHandle*>(given(stream, "the stream"))->runtime() !=
      &context.runtime())
    fail(OD_INVALID_ARGUMENT, "the stream belongs to another runtime");
}

od_value call_many(Context& context, std::span<od_stream* const> streams,
                   std::span<const od_value> chunks) {
  std::vector<od_stream*> sorted(streams.begin(), streams.end());
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end())
    fail(OD_INVALID_ARGUMENT, "a stream is given twice");
  std::deque<TensorPush> pushes;
  std::vector<Crowd::Member> members;
  std::vector<od_value> items(streams.size());
  for (size_t i = 0; i < streams.size(); ++i) {
    try {
      require_runtime(context, streams[i]);
      if (checked_value(&chunks[i], "its chunk").is_none()) continue;
      Stream& stream = stream_of(streams[i]);
      TensorPush& push = pushes.emplace_back(
          context, stream,
          is_container(chunks[i].kind) ? items_of(chunks[i]) : chunks.subspan(i, 1));
      members.push_back({&stream, push.frames().value(), push.buffers()});
      items[i] = push.result();
    } catch (const opdock::Error& error) {
      fail(error.code(), "stream ", i, ": ", error.what());
    }
  }
  od_value list = tuple_of(items);
  list.kind = OD_LIST;
  OwnedValue result(copy_value(list));
  context.stop_if_cancelled();
  context.announce_long_work();
  Crowd::push_all(context, std::move(members));
  return result.release();
}

// The value as the control has it.
TensorRef as_control(Context& context, const Control& control, const Value& value) {
  const Descriptor& desc = control.first->desc();
  const opdock::LentValues lent(value);
  const TensorRef tensor = value.is_tensor()
                               ? &real(context, *static_cast<Tensor*>(value.tensor().get()))
                               : scalar(context, *lent.data(), control.first.get());
  if (!opdock::ops::broadcasts_to(tensor->desc().shape(), desc.shape()) ||
      (opdock::is_float(tensor->desc().dtype()) && !opdock::is_float(desc.dtype()))) {
    fail(OD_INVALID_ARGUMENT, "control \"", control.name, "\" is ", opdock::name_of(desc.dtype()),
         ' ', desc.shape(), ", so it cannot take ", opdock::name_of(tensor->desc().dtype()), ' ',
         tensor->desc().shape());
  }
  const auto with = [&](const char* op, Tensor& x, const od_value& attribute) {
    return call_eagerly(context, context.runtime().op(op), x, {&attribute, 1});
  };
  const TensorRef cast = with("cast", *to(context, *tensor, &context.runtime().cpu(), nullptr),
                              opdock::Attribute("dtype", desc.dtype()));
  return to(context, *with("broadcast_to", *cast, opdock::Attribute("shape", desc.shape())),
            nullptr, "plain");
}

// Those that the keys name after `prefix`: all, or after an error none.
void set_controls(Context& context, StreamHandle& handle, const Value& map,
                  std::string_view prefix) {
  std::vector<TensorRef> values;
  std::vector<StreamHandle::Setting> settings;
  for (const Value& item : map.items()) {
    if (!item.key().starts_with(prefix)) continue;
    const Control& control =
        handle.control_named(std::string_view(item.key()).substr(prefix.size()));
    settings.push_back({&control, values.emplace_back(as_control(context, control, item))->data()});
  }
  handle.set(settings);
}

// Runs body(context, stream) as one call on a context of the stream's runtime.
template <class Body>
od_error* with_stream(od_context* context, const od_stream* stream, const Body& body) {
  return entering(context, [&](Context& own) {
    require_runtime(own, stream);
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
    std::optional<UnderDispatcher> under;
    if (auto dispatcher = opdock::core::unwrap(block).own_dispatcher(own))
      under.emplace(own, std::move(dispatcher));
    slot = std::make_unique<StreamHandle>(
               Stream(stream_model(own, opdock::core::unwrap(block), whole)))
               .release();
  });
}

od_error* od_stream_copy(const od_stream* stream, od_stream** copy) {
  return guarded([&] {
    od_stream*& slot = result_slot(copy);
    slot = std::make_unique<StreamHandle>(stream_of(stream)).release();
  });
}

void od_stream_release(od_stream* stream) {
  std::default_delete<StreamHandle>()(static_cast<StreamHandle*>(stream));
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
    Value map = asked.state().to_map(own);
    for (const Control& control : asked.model().controls) {
      const Descriptor& desc = control.first->desc();
      TensorRef value = create(own, opdock::raw(desc.dtype()), desc.shape(),
                               asked.controls().data() + control.offset);
      map.push_back(named(opdock::text(kControlPrefix, control.name),
                          opdock::Tensor(od_get_api(), value.detach())));
    }
    slot = to_owned(map);
  });
}

od_error* od_stream_set_state(od_context* context, od_stream* stream, const od_value* state) {
  return with_stream(context, stream, [&](Context& own, Stream& changed) {
    const Value map = checked_value(state, "the state");
    StreamState taken = StreamState::from_map(own, changed.model(), map);
    set_controls(own, handle_of(stream), map, kControlPrefix);
    changed.set_state(std::move(taken));
  });
}

od_error* od_stream_set_control(od_stream* stream, const char* name, const void* data,
                                int64_t bytes) {
  return guarded([&] {
    const Control& control = handle_of(stream).control_named(given(name, "the control's name"));
    const Descriptor& desc = control.first->desc();
    if (bytes != desc.bytes()) {
      fail(OD_INVALID_ARGUMENT, "control \"", name, "\" is ", opdock::name_of(desc.dtype()), ' ',
           desc.shape(), ", which takes ", desc.bytes(), " bytes, not ", bytes);
    }
    const StreamHandle::Setting setting{&control, given(data, "the control's value")};
    handle_of(stream).set({&setting, 1});
  });
}

od_error* od_stream_set_controls(od_context* context, od_stream* stream, const od_value* map) {
  return entering(context, [&](Context& own) {
    require_runtime(own, stream);
    stop_tracing(own, "it uses a stream");
    set_controls(own, handle_of(stream), checked_value(map, "the controls"), "");
  });
}

od_error* od_stream_replace(od_stream* stream, const od_stream* next) {
  return guarded([&] { handle_of(stream).replace(stream_of(next)); });
}

int64_t od_stream_latency(const od_stream* stream, int32_t output) {
  if (stream == nullptr) return 0;
  const std::vector<StreamPort>& outputs = stream_of(stream).model().outputs;
  return output >= 0 && output < std::ssize(outputs) ? outputs[output].latency : 0;
}

od_error* od_stream_push_many(od_context* context, od_stream* const* streams,
                              const od_value* chunks, int32_t count, od_value* result) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(result);
    stop_tracing(own, "it uses a stream");
    slot = call_many(own, given(streams, count, "the streams"), given(chunks, count, "the chunks"));
  });
}
