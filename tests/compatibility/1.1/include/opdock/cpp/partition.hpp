// Taking whole subgraphs. What is compiled is a class that add_partitioner registers:
//
//   class Program {
//    public:
//     static void claim(Claiming& graph);            // take or decline each node
//     explicit Program(const Partition& partition);  // compile
//     std::string save() const;                      // optional: bytes for the cache
//     void run(const Frame& frame) const;
//   };
//
// Any of these may throw. partition.h has the full contract.
#pragma once

#include "opdock/cpp/fusion.hpp"

namespace opdock {

class Claiming : public GraphView {
 public:
  Claiming(const od_api* api, const od_graph* graph, od_claims* claims)
      : GraphView(graph), api_(api), claims_(claims) {}

  // See od_claims_take.
  void take(int32_t node, double cost_ns, int32_t group = 0) {
    api_->claims_take(claims_, node, group, cost_ns);
  }
  template <class... Parts>
  void decline(int32_t node, const Parts&... reason) {
    api_->claims_decline(claims_, node, text(reason...).c_str());
  }

 private:
  const od_api* api_;
  od_claims* claims_;
};

class Partition : public GraphView {
 public:
  explicit Partition(const od_partition* raw) : GraphView(raw->graph), raw_(raw) {}

  // Edges, in the order of a frame's operands.
  std::span<const int32_t> inputs() const { return {raw_->inputs, count(raw_->input_count)}; }
  std::span<const int32_t> outputs() const { return {raw_->outputs, count(raw_->output_count)}; }

  // The elements of a constant edge, in plain order.
  template <class T>
  std::span<const T> constant(int32_t edge) const {
    const od_operand& operand = raw_->constants[edge];
    const void* first = static_cast<const std::byte*>(operand.buffer) + operand.offset;
    return {static_cast<const T*>(first), count(DescView(operand.desc).elements())};
  }

  // What save() gave for an equal partition, if the cache has that.
  std::optional<std::string_view> cached() const {
    if (raw_->cached == nullptr) return std::nullopt;
    return std::string_view(static_cast<const char*>(raw_->cached), count(raw_->cached_bytes));
  }

 private:
  static size_t count(int64_t number) { return static_cast<size_t>(number); }

  const od_partition* raw_;
};

// See od_partitioner_def. Empty strings are left out.
struct PartitionerOptions {
  std::string version;
  uint32_t flags = 0;
  std::string device{};
  std::string layout{};
  std::string cache{};
};

// `bound` is copied, and follows the first argument of the program's claim and constructor.
template <class Program, class... Bound>
void add_partitioner(Registrar& registrar, const PartitionerOptions& options, Bound... bound) {
  using State = detail::Bound<std::tuple<Bound...>>;
  struct Compiled {
    Compiled(const State& state, const Partition& partition)
        : api(state.api),
          program(std::apply([&](const Bound&... all) { return Program(partition, all...); },
                             state.payload)) {}
    const od_api* api;
    Program program;
  };
  const auto or_null = [](const std::string& string) {
    return string.empty() ? nullptr : string.c_str();
  };

  auto definition = sized<od_partitioner_def>();
  definition.flags = options.flags;
  definition.version = options.version.c_str();
  definition.device = or_null(options.device);
  definition.layout = or_null(options.layout);
  definition.cache = or_null(options.cache);
  definition.state = detail::bind(registrar, std::tuple<Bound...>(std::move(bound)...));
  definition.claim = [](void* raw, const od_graph* graph, od_claims* claims) {
    const auto& state = *static_cast<State*>(raw);
    return guard(state.api, [&] {
      Claiming claiming(state.api, graph, claims);
      std::apply([&](const Bound&... all) { Program::claim(claiming, all...); }, state.payload);
    });
  };
  definition.compile = [](void* raw, const od_partition* partition, void** compiled) {
    const auto& state = *static_cast<State*>(raw);
    return guard(state.api, [&] {
      *compiled = std::make_unique<Compiled>(state, Partition(partition)).release();
    });
  };
  if constexpr (requires(const Program& program) { program.save(); }) {
    definition.save = [](const void* raw, od_error* (*write)(void*, const void*, int64_t),
                         void* sink) {
      const auto& compiled = *static_cast<const Compiled*>(raw);
      return guard(compiled.api, [&] {
        const std::string bytes = compiled.program.save();
        check(compiled.api, write(sink, bytes.data(), std::ssize(bytes)));
      });
    };
  }
  definition.run = [](const void* raw, const od_frame* frame) {
    const auto& compiled = *static_cast<const Compiled*>(raw);
    return guard(compiled.api, [&] { compiled.program.run(Frame(compiled.api, frame)); });
  };
  definition.destroy = [](void* raw) {
    std::unique_ptr<Compiled>(static_cast<Compiled*>(raw)).reset();
  };
  registrar.api()->register_partitioner(registrar.get(), &definition);
}

}  // namespace opdock
