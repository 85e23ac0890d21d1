#include <cstring>

#include "machine.hpp"
#include "opdock/experimental/replay.h"

namespace late {
namespace {

using opdock::guard;

Machine& machine_of(void* state) { return *static_cast<Machine*>(state); }

template <class T>
void discard(void* /*state*/, void* object) {
  std::default_delete<T>()(static_cast<T*>(object));
}

void add_memory(od_space_def& space) {
  space.allocate = [](void* state, int64_t /*device*/, int64_t bytes, void** buffer) {
    return guard(machine_of(state).api, [&] { *buffer = machine_of(state).allocate(bytes); });
  };
  space.deallocate = [](void* state, int64_t /*device*/, void* buffer, int64_t bytes) {
    machine_of(state).deallocate(buffer, bytes);
  };
  space.upload = [](void* state, int64_t /*device*/, void* queue, void* buffer, int64_t offset,
                    const void* source, int64_t bytes) {
    const auto copy = [=] {
      std::memcpy(machine_of(state).at(buffer, offset, bytes), source, bytes);
    };
    return guard(machine_of(state).api, [&] { machine_of(state).enqueue(queue, copy); });
  };
  space.download = [](void* state, int64_t /*device*/, void* queue, void* buffer, int64_t offset,
                      void* target, int64_t bytes) {
    const auto copy = [=] {
      std::memcpy(target, machine_of(state).at(buffer, offset, bytes), bytes);
    };
    return guard(machine_of(state).api, [&] { machine_of(state).enqueue(queue, copy); });
  };
}

void add_queues(od_space_def& space) {
  space.queue_create = [](void* state, int64_t /*device*/, void* native, void** queue) {
    if (native != nullptr) machine_of(state).probe.last_native_queue = native;
    return guard(machine_of(state).api,
                 [&] { *queue = std::make_unique<Queue>(std::make_shared<Line>()).release(); });
  };
  space.queue_destroy = discard<Queue>;
  space.queue_native = [](void* /*state*/, void* queue) { return queue; };
  space.queue_wait = [](void* state, void* queue, void* event) {
    const auto wait = [state, copy = *static_cast<Event*>(event)] {
      machine_of(state).run_until(copy);
    };
    return guard(machine_of(state).api, [&] { machine_of(state).enqueue(queue, wait); });
  };
  space.event_record = [](void* state, void* queue, void** event) {
    return guard(machine_of(state).api, [&] {
      *event = std::make_unique<Event>(machine_of(state).record(queue)).release();
    });
  };
  space.event_happened = [](void* state, void* event) -> int32_t {
    return machine_of(state).happened(*static_cast<Event*>(event)) ? 1 : 0;
  };
  space.event_wait = [](void* state, void* event) -> od_error* {
    const auto failure = machine_of(state).run_until(*static_cast<Event*>(event));
    return failure ? machine_of(state).api->error_create(OD_FAILED, failure->c_str()) : nullptr;
  };
  space.event_destroy = discard<Event>;
}

// Memory of the plugin's own that the CPU can address, as pinned memory is.
od_space_def host_space(Machine& machine) {
  auto space = opdock::sized<od_space_def>();
  space.flags = OD_DEVICE_HOST;
  space.name = "late_host";
  space.device_count = 1;
  space.state = &machine;
  space.allocate = [](void* state, int64_t /*device*/, int64_t bytes, void** buffer) -> od_error* {
    *buffer = bytes <= kDeviceBytes ? std::malloc(bytes) : nullptr;
    if (*buffer != nullptr) return nullptr;
    return machine_of(state).api->error_create(OD_OUT_OF_MEMORY, "the host's memory is full");
  };
  space.deallocate = [](void* /*state*/, int64_t /*device*/, void* buffer, int64_t /*bytes*/) {
    std::free(buffer);
  };
  return space;
}

od_replay_def replay_table(Machine& machine) {
  auto table = opdock::sized<od_replay_def>();
  table.state = &machine;
  table.begin = [](void* state, void* queue) {
    return guard(machine_of(state).api, [&] {
      if (machine_of(state).probe.refuses_to_record) opdock::fail(OD_FAILED, "it cannot record");
      (*static_cast<Queue*>(queue))->recording.emplace();
    });
  };
  table.end = [](void* state, void* queue, void** recording) {
    return guard(machine_of(state).api, [&] {
      std::optional<Tasks>& tasks = (*static_cast<Queue*>(queue))->recording;
      *recording = std::make_unique<Tasks>(*std::exchange(tasks, std::nullopt)).release();
    });
  };
  table.launch = [](void* state, void* queue, void* recording) {
    const auto run = [recording] {
      for (const auto& task : *static_cast<Tasks*>(recording)) task();
    };
    return guard(machine_of(state).api, [&] { machine_of(state).enqueue(queue, run); });
  };
  table.destroy = discard<Tasks>;
  return table;
}

void add_all(opdock::Registrar& registrar) {
  auto& machine = registrar.keep<Machine>(registrar.api());
  auto space = opdock::sized<od_space_def>();
  space.name = "late";
  space.device_count = 2;
  space.transfer_bytes_per_ns = 10;
  space.state = &machine;
  add_memory(space);
  add_queues(space);
  const od_space_def host = host_space(machine);
  registrar.api()->register_space(registrar.get(), &space);
  registrar.api()->register_space(registrar.get(), &host);
  registrar.api()->register_extension(registrar.get(), kProbeName, 1, &machine.probe);
  registrar.api()->register_extension(registrar.get(), "late.replay", 1,
                                      &registrar.keep<od_replay_def>(replay_table(machine)));
  add_kernels(registrar, machine);
}

}  // namespace
}  // namespace late

OPDOCK_PLUGIN(late::add_all, "late", "A test device whose queue runs late")
