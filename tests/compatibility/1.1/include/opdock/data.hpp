// Batches of a data set, for C++ hosts.
//
//   const od::DataLoader loader(od::Value::tuple({images, labels}), {.batch_size = 64});
//   for (const od::Value& batch : loader.epoch(0)) step(batch[0].tensor(), batch[1].tensor());
#pragma once

#include <iterator>

#include "opdock/opdock.hpp"

namespace opdock {

// See od_loader_def.
struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  uint64_t seed = 0;
  int32_t workers = 0;
  int32_t prefetch = 2;
  int32_t shard = 0;
  int32_t shard_count = 0;  // 0 for one to each process
  std::string device{};     // empty leaves batches where their samples are
};

// One pass over the batches, as an input range. Destroying it waits for its workers.
class Epoch {
 public:
  class Iterator {
   public:
    using value_type = Value;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Epoch& epoch) : epoch_(&epoch), batch_(epoch.next()) {}

    const Value& operator*() const { return batch_; }
    Iterator& operator++() {
      batch_ = {};  // so that the next can have its memory
      batch_ = epoch_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_.is_none(); }

   private:
    Epoch* epoch_;
    Value batch_;
  };

  // Takes over the handle.
  Epoch(const od_api* api, od_epoch* raw) : api_(api), raw_(raw, api->epoch_release) {}

  // None after the last. After an error, it goes on with the batch that follows.
  Value next() {
    od_context* context = ContextScope::current().get();
    return Value::made_by(
        api_, [&](od_value* batch) { return api_->epoch_next(context, raw_.get(), batch); });
  }

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  const od_api* api_;
  std::unique_ptr<od_epoch, void (*)(od_epoch*)> raw_;
};

// A shared handle to a data set and the way that it is cut into batches.
class DataLoader
    : public detail::Handle<od_loader, &od_api::loader_retain, &od_api::loader_release> {
 public:
  using Sample = std::function<Value(int64_t index)>;

  // `arrays` is a tensor, or any nesting of them, with a sample at each index of axis 0.
  explicit DataLoader(const Value& arrays, const LoaderOptions& options = {})
      : Handle(ContextScope::current().api(), nullptr) {
    const LentValues lent(arrays);
    auto definition = sized<od_loader_def>();
    definition.arrays = lent.data();
    create(definition, options);
  }

  // Workers call `sample` from their own threads, each with a current context.
  DataLoader(int64_t length, Sample sample, const LoaderOptions& options = {})
      : Handle(ContextScope::current().api(), nullptr) {
    auto source = std::make_unique<Source>(Source{api(), std::move(sample)});
    auto definition = sized<od_loader_def>();
    definition.length = length;
    definition.state = source.get();
    definition.fetch = fetch;
    definition.destroy = [](void* raw) {
      std::default_delete<Source>()(static_cast<Source*>(raw));
    };
    create(definition, options);
    static_cast<void>(source.release());
  }

  // The batches in an epoch.
  int64_t size() const { return api()->loader_length(get()); }

  Epoch epoch(int64_t number, int64_t first_batch = 0) const {
    od_epoch* raw = nullptr;
    check(api(), api()->epoch_start(get(), number, first_batch, &raw));
    return {api(), raw};
  }

 private:
  struct Source {
    const od_api* api;
    Sample sample;
  };

  static od_error* fetch(void* raw, od_context* context, const int64_t* indices, int32_t count,
                         od_value* samples, int32_t* failed) {
    const Source& source = *static_cast<Source*>(raw);
    return guard(source.api, [&] {
      const ContextScope scope(source.api, context);
      for (int32_t i = 0; i < count; ++i) {
        *failed = i;
        const Value sample = source.sample(indices[i]);
        check(source.api, source.api->value_copy(LentValues(sample).data(), &samples[i]));
      }
    });
  }

  void create(od_loader_def definition, const LoaderOptions& options) {
    const ContextScope& context = ContextScope::current();
    definition.flags =
        (options.shuffle ? OD_LOADER_SHUFFLE : 0) | (options.drop_last ? OD_LOADER_DROP_LAST : 0);
    definition.batch_size = options.batch_size;
    definition.seed = options.seed;
    definition.workers = options.workers;
    definition.prefetch = options.prefetch;
    definition.shard = options.shard;
    definition.shard_count = options.shard_count;
    definition.device = options.device.empty() ? nullptr : context.device(options.device);
    check(api(), api()->loader_create(context.get(), &definition, slot()));
  }
};

}  // namespace opdock
