// Writing a device's memory space. It is a class that add_space registers:
//
//   class Gpu {
//    public:
//     using Queue = ...;  // any movable types; destroying one releases it
//     using Event = ...;
//
//     void* allocate(int64_t device, int64_t bytes);
//     void deallocate(int64_t device, void* buffer, int64_t bytes) noexcept;
//     void upload(Queue& queue, void* buffer, int64_t offset, const void* source, int64_t bytes);
//     void download(Queue& queue, void* buffer, int64_t offset, void* target, int64_t bytes);
//
//     Queue make_queue(int64_t device, void* native);
//     void follow(Queue& queue, Event& event);  // od_space_def's queue_wait
//     Event record(Queue& queue);
//     bool has_happened(Event& event) noexcept;
//     void wait(Event& event);
//
//     void pin(int64_t device, void* memory, int64_t bytes);  // these three are optional
//     void unpin(int64_t device, void* memory) noexcept;
//     void* native(Queue& queue) noexcept;
//   };
//
// The others may throw. space.h has the full contract.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock {

// See od_space_def.
struct SpaceOptions {
  std::string name;
  int64_t device_count = 1;
  double transfer_bytes_per_ns = 10;
};

// Where a kernel of `Space` enqueues its work.
template <class Space>
typename Space::Queue& queue_of(const Frame& frame) {
  return *static_cast<typename Space::Queue*>(frame.raw().queue);
}

namespace detail {

template <class Space>
struct SpaceGlue {
  using Queue = typename Space::Queue;
  using Event = typename Space::Event;

  const od_api* api;
  Space* space;

  static Space& of(void* state) { return *static_cast<SpaceGlue*>(state)->space; }
  static Queue& queue(void* raw) { return *static_cast<Queue*>(raw); }
  static Event& event(void* raw) { return *static_cast<Event*>(raw); }

  template <class Body>
  static od_error* enter(void* state, const Body& body) {
    return guard(static_cast<SpaceGlue*>(state)->api, body);
  }
  template <class Object>
  static void destroy(void* /*state*/, void* object) {
    std::default_delete<Object>()(static_cast<Object*>(object));
  }

  static void add_memory(od_space_def& def) {
    def.allocate = [](void* state, int64_t device, int64_t bytes, void** buffer) {
      return enter(state, [&] { *buffer = of(state).allocate(device, bytes); });
    };
    def.deallocate = [](void* state, int64_t device, void* buffer, int64_t bytes) {
      of(state).deallocate(device, buffer, bytes);
    };
    def.upload = [](void* state, int64_t /*device*/, void* on, void* buffer, int64_t offset,
                    const void* source, int64_t bytes) {
      return enter(state, [&] { of(state).upload(queue(on), buffer, offset, source, bytes); });
    };
    def.download = [](void* state, int64_t /*device*/, void* on, void* buffer, int64_t offset,
                      void* target, int64_t bytes) {
      return enter(state, [&] { of(state).download(queue(on), buffer, offset, target, bytes); });
    };
    if constexpr (requires { &Space::pin; }) {
      def.pin = [](void* state, int64_t device, void* memory, int64_t bytes) {
        return enter(state, [&] { of(state).pin(device, memory, bytes); });
      };
      def.unpin = [](void* state, int64_t device, void* memory) {
        of(state).unpin(device, memory);
      };
    }
  }

  static void add_queues(od_space_def& def) {
    def.queue_create = [](void* state, int64_t device, void* native, void** made) {
      return enter(state, [&] {
        *made = std::make_unique<Queue>(of(state).make_queue(device, native)).release();
      });
    };
    def.queue_destroy = destroy<Queue>;
    def.queue_wait = [](void* state, void* on, void* awaited) {
      return enter(state, [&] { of(state).follow(queue(on), event(awaited)); });
    };
    def.event_record = [](void* state, void* on, void** made) {
      return enter(state,
                   [&] { *made = std::make_unique<Event>(of(state).record(queue(on))).release(); });
    };
    def.event_happened = [](void* state, void* awaited) -> int32_t {
      return of(state).has_happened(event(awaited)) ? 1 : 0;
    };
    def.event_wait = [](void* state, void* awaited) {
      return enter(state, [&] { of(state).wait(event(awaited)); });
    };
    def.event_destroy = destroy<Event>;
    if constexpr (requires { &Space::native; })
      def.queue_native = [](void* state, void* on) { return of(state).native(queue(on)); };
  }
};

}  // namespace detail

// `space` must live as long as the plugin does: make it with Registrar::keep.
template <class Space>
void add_space(Registrar& registrar, const SpaceOptions& options, Space& space) {
  using Glue = detail::SpaceGlue<Space>;
  auto definition = sized<od_space_def>();
  definition.name = options.name.c_str();
  definition.device_count = options.device_count;
  definition.transfer_bytes_per_ns = options.transfer_bytes_per_ns;
  definition.state = &registrar.keep<Glue>(Glue{registrar.api(), &space});
  Glue::add_memory(definition);
  Glue::add_queues(definition);
  registrar.api()->register_space(registrar.get(), &definition);
}

}  // namespace opdock
