// Writing a kernel. It is a class that Registrar::add_kernel registers:
//
//   class Relu {
//    public:
//     static void query(Query& query);        // decline, or make offers
//     explicit Relu(const Signature& call);   // prepare; optional
//     Relu(const Relu& earlier, const Signature& call);  // rebind; optional
//     int64_t scratch_bytes() const;          // optional
//     int64_t prepared_bytes() const;         // optional: the memory that this object holds
//     void run(const Frame& frame) const;
//   };
//
// Any of these may throw. kernel.h has the full contract.
#pragma once

#include <atomic>
#include <exception>

#include "opdock/cpp/signature.hpp"

namespace opdock {

// See od_offer. A layout that is missing or empty takes the default.
struct Offer {
  double cost_ns = 0;
  uint32_t flags = 0;
  int64_t variant = 0;
  std::vector<std::optional<Desc>> inputs{};
  std::vector<std::optional<Desc>> outputs{};
  double prepare_ns = 0;
};

class Query : public Signature {
 public:
  Query(const od_api* api, const od_signature* call, od_query* query)
      : Signature(call), api_(api), query_(query) {}

  template <class... Parts>
  void decline(const Parts&... reason) {
    api_->query_decline(query_, text(reason...).c_str());
  }

  void offer(const Offer& offer) {
    const auto inputs = lend(offer.inputs, input_count());
    const auto outputs = lend(offer.outputs, output_count());
    const od_offer raw{sizeof(od_offer), offer.flags,    offer.cost_ns,   offer.variant,
                       inputs.data(),    outputs.data(), offer.prepare_ns};
    api_->query_offer(query_, &raw);
  }

 private:
  static std::vector<const od_desc*> lend(const std::vector<std::optional<Desc>>& descs,
                                          size_t count) {
    std::vector<const od_desc*> raw(count);
    for (size_t i = 0; i < std::min(count, descs.size()); ++i) {
      if (descs[i]) raw[i] = descs[i]->get();
    }
    return raw;
  }

  const od_api* api_;
  od_query* query_;
};

class Frame {
 public:
  Frame(const od_api* api, const od_frame* raw) : api_(api), raw_(raw) {}

  const od_frame& raw() const { return *raw_; }
  int threads() const { return raw_->threads; }
  int input_count() const { return raw_->input_count; }
  DescView input_desc(int index) const { return raw_->inputs[index].desc; }
  DescView output_desc(int index = 0) const { return raw_->outputs[index].desc; }

  // The addresses of first elements, for kernels on the CPU.
  template <class T = std::byte>
  const T* input(int index) const {
    return address<T>(raw_->inputs[index]);
  }
  template <class T = std::byte>
  T* output(int index = 0) const {
    return address<T>(raw_->outputs[index]);
  }
  template <class T = std::byte>
  T* scratch() const {
    return static_cast<T*>(raw_->scratch);
  }

  void allocate_output(int index, Ints shape) const {
    check(api_, raw_->allocate_output(raw_, index, shape.data()));
  }

  // Calls task(i) for each i below `count`, which is at most threads(). One task stays on the
  // caller's thread. If tasks throw, one of their exceptions is thrown here.
  template <class Task>
  void parallel_for(int count, const Task& task) const {
    if (count <= 1) {
      if (count == 1) task(0);
      return;
    }
    struct Shared {
      const Task& task;
      std::atomic_flag failed{};
      std::exception_ptr failure{};
    } shared{task};
    const auto run = [](void* argument, int32_t index) {
      auto& state = *static_cast<Shared*>(argument);
      try {
        state.task(index);
      } catch (...) {
        if (!state.failed.test_and_set()) state.failure = std::current_exception();
      }
    };
    raw_->pool->parallel_for(raw_->pool->state, count, run, &shared);
    if (shared.failure) std::rethrow_exception(shared.failure);
  }

 private:
  template <class T>
  static T* address(const od_operand& operand) {
    return static_cast<T*>(
        static_cast<void*>(static_cast<std::byte*>(operand.buffer) + operand.offset));
  }

  const od_api* api_;
  const od_frame* raw_;
};

}  // namespace opdock
