#include "core/streams/push/handle.hpp"

#include "registry/spelling.hpp"

namespace opdock::core {
namespace {

std::string ports_of(const StreamModel& model) {
  std::string words;
  for (const auto* ports : {&model.inputs, &model.outputs}) {
    words += ports == &model.inputs ? "inputs" : ", outputs";
    for (const StreamPort& port : *ports)
      words += text(' ', name_of(port.signal.dtype), port.signal.shape_with(OD_UNKNOWN));
  }
  for (const Control& control : model.controls)
    words += text(", control ", control.name, ' ', control.first->desc().summary());
  return words;
}

}  // namespace

StreamHandle::StreamHandle(const Stream& first)
    : runtime_(first.model().runtime),
      controls_(first.model().controls),
      ports_(ports_of(first.model())),
      current_(std::make_unique<Turn>(Turn{first})),
      values_(first.controls().size()),
      taken_(first.controls().begin(), first.controls().end()) {
  std::copy(taken_.begin(), taken_.end(), values_.begin());
}

StreamHandle::~StreamHandle() {
  const std::unique_ptr<Turn> unused(offered_);
  free_retired();
}

Stream& StreamHandle::stream() const {
  if (offered_.load(std::memory_order_relaxed) != nullptr) {
    std::unique_ptr<Turn> next(offered_.exchange(nullptr));
    next->stream.set_controls(current_->stream.controls());
    Turn* old = std::exchange(current_, std::move(next)).release();
    while (!retired_.compare_exchange_weak(old->earlier, old)) {
    }
  }
  if (version_.load(std::memory_order_relaxed) != taken_version_) take_controls();
  return current_->stream;
}

// If setters keep it from a whole reading, the old values serve for one more push.
void StreamHandle::take_controls() const {
  constexpr int kTries = 4;
  for (int i = 0; i < kTries; ++i) {
    const uint64_t version = version_.load(std::memory_order_acquire);
    std::ranges::transform(values_, taken_.begin(),
                           [](const auto& byte) { return byte.load(std::memory_order_acquire); });
    if (version % 2 != 0 || version_.load(std::memory_order_relaxed) != version) continue;
    taken_version_ = version;
    return current_->stream.set_controls(taken_);
  }
}

const Control& StreamHandle::control_named(std::string_view name) const {
  const auto found = std::ranges::find(controls_, name, &Control::name);
  if (found != controls_.end()) return *found;
  std::vector<std::string> names(controls_.size());
  std::ranges::transform(controls_, names.begin(), &Control::name);
  fail(OD_NOT_FOUND, "the stream has no control \"", name, "\"; ",
       names.empty() ? "name it among the controls when you make the stream"
                     : "it has " + registry::listed(names));
}

void StreamHandle::set(std::span<const Setting> settings) {
  uint64_t version = version_.load(std::memory_order_relaxed);
  do {
    version -= version % 2;
  } while (!version_.compare_exchange_weak(version, version + 1, std::memory_order_acquire));
  for (const auto& [control, bytes] : settings) {
    for (int64_t i = 0; i < control->first->desc().bytes(); ++i)
      values_[control->offset + i].store(static_cast<const std::byte*>(bytes)[i],
                                         std::memory_order_release);
  }
  version_.store(version + 2, std::memory_order_release);
}

void StreamHandle::replace(const Stream& next) {
  if (next.model().runtime != runtime_)
    fail(OD_INVALID_ARGUMENT, "the new stream belongs to another runtime");
  if (const std::string ports = ports_of(next.model()); ports != ports_)
    fail(OD_INVALID_ARGUMENT, "the new stream has ", ports, ", but this one has ", ports_);
  const std::unique_ptr<Turn> unused(
      offered_.exchange(std::make_unique<Turn>(Turn{next}).release()));
  free_retired();
}

void StreamHandle::free_retired() {
  for (std::unique_ptr<Turn> turn(retired_.exchange(nullptr)); turn;) turn.reset(turn->earlier);
}

}  // namespace opdock::core
