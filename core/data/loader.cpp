#include "core/data/loader.hpp"

#include <numeric>

#include "core/data/collate.hpp"
#include "core/eager/host_data.hpp"
#include "core/gradients/tape.hpp"
#include "core/memory/leaves.hpp"
#include "core/runtime/tracer.hpp"
#include "core/runtime/world.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

constexpr int64_t kMostPrefetch = 1024;
constexpr int64_t kMostSamples = int64_t{1} << 59U;

void check_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    fail(OD_INVALID_ARGUMENT, "loader: ", name, " is ", value, ", but must be from ", least, " to ",
         most);
  }
}

void check_only_tensors(const od_value& value) {
  if (is_container(value.kind)) {
    for (const od_value& item : std::span(value.as.items, value.count)) check_only_tensors(item);
  } else if (value.kind != OD_TENSOR) {
    fail(OD_WRONG_TYPE, "loader: the arrays must be tensors, but one is ",
         Value::name_of_kind(value.kind));
  }
}

// Batches are data: no gradient flows back through them.
OwnedValue untracked_arrays(Context& context, const od_value& arrays) {
  const Leaves leaves({&arrays, 1});
  check_only_tensors(arrays);
  Few<TensorRef> own;
  for (Tensor* leaf : leaves.tensors()) {
    Tensor& array = real(context, *leaf);
    own_device(context, &array.device());
    own.push_back(make_ref<Tensor>(&array.desc(), &array.storage(), array.offset()));
  }
  return OwnedValue(copy_value(arrays, {own.data(), own.size()}));
}

int64_t common_length(const od_value& arrays) {
  const Leaves leaves({&arrays, 1});
  const Inputs tensors = leaves.tensors();
  if (tensors.empty()) fail(OD_INVALID_ARGUMENT, "loader: there are no arrays");
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Ints shape = tensors[i]->desc().shape();
    const Ints first = tensors[0]->desc().shape();
    if (shape.empty()) {
      fail(OD_INVALID_ARGUMENT, "loader: array ", i, " has shape (), so no axis of samples");
    }
    if (shape[0] != first[0]) {
      fail(OD_INVALID_ARGUMENT, "loader: array ", i, " has shape ", shape, ", but axis 0 must be ",
           first[0], ", as in array 0, ", first);
    }
  }
  return tensors[0]->desc().extent(0);
}

struct Samples {
  explicit Samples(size_t count) : values(count) {}
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;
  ~Samples() {
    for (od_value& value : values) clear_value(value);
  }

  std::vector<od_value> values;
};

// Whether two of them start at the same place in the host's memory.
bool share_memory(Context& context, std::span<const od_value> samples) {
  std::vector<std::pair<const std::byte*, size_t>> starts;
  for (size_t i = 0; i < samples.size(); ++i) {
    const Leaves leaves(samples.subspan(i, 1));
    for (Tensor* leaf : leaves.tensors()) {
      const Tensor& tensor = real(context, *leaf);
      if (tensor.storage().is_exposed() && !tensor.desc().is_empty()) {
        starts.emplace_back(tensor.data(), i);
      }
    }
  }
  std::ranges::sort(starts);
  return std::ranges::adjacent_find(starts, [](const auto& a, const auto& b) {
           return a.first == b.first && a.second != b.second;
         }) != starts.end();
}

void copy_host_memory(Context& context, od_value& sample) {
  const OwnedValue old(std::exchange(sample, {}));
  const Leaves leaves({&old.get(), 1});
  Few<TensorRef> copies;
  for (Tensor* leaf : leaves.tensors()) copies.push_back(for_saving(context, *leaf));
  sample = copy_value(old.get(), {copies.data(), copies.size()});
}

}  // namespace

Loader::Loader(Context& context, const od_loader_def& definition)
    : runtime_(&context.runtime()),
      definition_(definition),
      device_(definition.device != nullptr ? &own_device(context, definition.device) : nullptr) {
  if ((definition.arrays != nullptr) == (definition.fetch != nullptr)) {
    fail(OD_INVALID_ARGUMENT, "loader: give either arrays or a fetch function");
  }
  registry::check_flags(definition.flags, OD_LOADER_SHUFFLE | OD_LOADER_DROP_LAST, "the loader");
  check_range("batch_size", definition.batch_size, 1, INT32_MAX);
  check_range("workers", definition.workers, 0, registry::kMaxThreads);
  check_range("prefetch", definition.prefetch, 0, kMostPrefetch);
  check_range("shard_count", definition.shard_count, 0, INT32_MAX);
  check_range("shard", definition.shard, 0, std::max(definition.shard_count - 1, 0));

  batching_ = {definition.length, definition.batch_size, definition.shard, definition.shard_count,
               (definition.flags & OD_LOADER_DROP_LAST) != 0};
  if (definition.arrays != nullptr) {
    arrays_ = untracked_arrays(context, *definition.arrays);
    batching_.length = common_length(arrays_.get());
  }
  check_range("length", batching_.length, 0, kMostSamples);
  if (definition.shard_count == 0) {
    const World world = world_of(context.dispatcher().catalog());
    batching_.shard = world.rank;
    batching_.shard_count = world.size;
  }
}

Loader::~Loader() {
  if (definition_.destroy != nullptr) definition_.destroy(definition_.state);
}

Loader::Order Loader::order(int64_t epoch) const {
  const uint64_t seed = derived_seed(definition_.seed, epoch);
  const int64_t length = shuffles() ? batching_.length : 0;
  // The limit on memory does not see a vector, so a long one is first asked for as storage.
  constexpr int64_t kLong = 1 << 20;
  if (length > kLong) {
    Storage::allocate(*runtime_, runtime_->cpu(), length * int64_t{sizeof(int64_t)});
  }
  return {derived_seed(seed, 1), shuffled(length, derived_seed(seed, 0))};
}

OwnedValue Loader::make_batch(Context& context, const Order& order, int64_t batch) const {
  const Stretch stretch = batching_.stretch(batch);
  const uint64_t seed = derived_seed(order.seed, stretch.begin);
  const bool has_arrays = definition_.fetch == nullptr;
  if (shuffles()) {
    const Ints indices = Ints(order.indices).subspan(stretch.begin, stretch.count);
    return has_arrays ? gather_samples(context, arrays_.get(), indices, device_)
                      : fetch(context, indices, seed);
  }
  if (has_arrays) return slice_samples(context, arrays_.get(), stretch, device_);
  Shape indices(stretch.count);
  std::iota(indices.begin(), indices.end(), stretch.begin);
  return fetch(context, indices, seed);
}

OwnedValue Loader::fetch(Context& context, Ints indices, uint64_t seed) const {
  // The caller's context gets the modes that a worker's has, and the batch's own random numbers.
  const Override seeded(context.random_seed, seed);
  const Override restarted(context.random_counter, 0);
  const Override inferring(context.training, false);
  const Override paused(context.recording, false);
  if (!reuses_memory_) {
    Samples samples(indices.size());
    fetch_into(context, indices, samples.values.data());
    if (!share_memory(context, samples.values)) {
      return collate(context, samples.values, indices, device_);
    }
    reuses_memory_ = true;
    context.random_seed = seed;
    context.random_counter = 0;
  }
  Samples samples(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    fetch_into(context, indices.subspan(i, 1), &samples.values[i]);
    copy_host_memory(context, samples.values[i]);
  }
  return collate(context, samples.values, indices, device_);
}

void Loader::fetch_into(Context& context, Ints indices, od_value* samples) const {
  const auto count = static_cast<int32_t>(indices.size());
  int32_t failed = -1;
  if (od_error* error =
          definition_.fetch(definition_.state, &context, indices.data(), count, samples, &failed)) {
    registry::rethrow(od_get_api(), error,
                      failed >= 0 && failed < count ? text("sample ", indices[failed])
                                                    : text("the batch of sample ", indices[0]));
  }
}

}  // namespace opdock::core
