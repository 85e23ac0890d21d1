// Memory, queues and events, and thread pools.
#include <atomic>
#include <chrono>
#include <thread>

#include "cli/check/lab.hpp"
#include "cli/check/probes.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::cli::checker {
namespace {

using namespace std::chrono_literals;

// Long enough for a real device to be still busy when the host goes on.
constexpr int64_t kLongCopyBytes = 1 << 20;
constexpr int kLongCopies = 16;

Bytes noise(int64_t bytes, Random& random) {
  return draw(DType::kUInt8, {bytes}, {0, 256}, random, true).bytes;
}

// A lane with a new queue. Declare it after the memory that its work uses.
class OwnLane : public Lane {
 public:
  explicit OwnLane(const Lane& home) : Lane(home) {
    if (has_queues()) must(space->queue_create(space->state, device, nullptr, &queue));
  }
  OwnLane(const OwnLane&) = delete;
  OwnLane& operator=(const OwnLane&) = delete;
  ~OwnLane() {
    od_error_release(guard(od_get_api(), [&] { finish(); }));
    if (has_queues()) space->queue_destroy(space->state, queue);
  }
};

void transfers(const Lane& home, Random& random) {
  for (const int64_t size : {1, 61, 4099, 70001}) {
    const std::array buffers{home.allocate(size), home.allocate(size)};
    Bytes expected = noise(size, random);
    const Bytes neighbour = noise(size, random);
    const int64_t offset = size / 3;
    const Bytes patch = noise(size / 2, random);
    Bytes whole(size);
    Bytes tail(size - offset);
    const OwnLane lane(home);
    lane.upload(buffers[0].get(), 0, expected);
    lane.upload(buffers[1].get(), 0, neighbour);
    lane.finish();
    lane.download(buffers[0].get(), 0, whole);
    lane.download(buffers[0].get(), offset, tail);
    lane.finish();
    if (whole != expected) fail(OD_FAILED, "a buffer of ", size, " bytes does not keep an upload");
    if (!std::ranges::equal(tail, std::span(expected).subspan(offset))) {
      fail(OD_FAILED, "a download at offset ", offset, " gives other bytes");
    }
    lane.upload(buffers[0].get(), offset, patch);
    lane.finish();
    lane.download(buffers[0].get(), 0, whole);
    lane.finish();
    std::ranges::copy(patch, expected.begin() + offset);
    if (whole != expected) fail(OD_FAILED, "an upload at offset ", offset, " lands elsewhere");
  }
}

void concurrent(const Lane& home, Random& random) {
  const uint64_t seed = random();
  in_parallel(3, [&](int caller) {
    Random own(seed + caller);
    for (int round = 0; round < 4; ++round) transfers(home, own);
  });
}

void out_of_memory(const Lane& home, Random& random) {
  try {
    home.allocate(int64_t{1} << 60);
  } catch (const Error& error) {
    if (error.code() != OD_OUT_OF_MEMORY) {
      fail(OD_FAILED, "allocating 2^60 bytes gives \"", error.what(), "\", not OD_OUT_OF_MEMORY");
    }
    return transfers(home, random);
  }
  fail(OD_FAILED, "allocating 2^60 bytes gives no error");
}

void leaks(const Lane& home, Random& /*random*/) {
  if (const int64_t bytes = bytes_leaked_by([&] { home.allocate(4096); }); bytes > 0) {
    fail(OD_FAILED, "each allocate and deallocate leaks about ", bytes, " bytes");
  }
  if (home.is_host()) return;
  if (const int64_t bytes = bytes_leaked_by([&] { OwnLane lane(home); }); bytes > 0) {
    fail(OD_FAILED, "each queue, with one event, leaks about ", bytes, " bytes");
  }
  // The device's own memory shows a leak only by running out.
  const auto fits = [&](int64_t bytes) {
    const auto attempt = [&] { home.allocate(bytes); };
    const std::unique_ptr<od_error, void (*)(od_error*)> error(guard(od_get_api(), attempt),
                                                               od_error_release);
    return error == nullptr;
  };
  int64_t bytes = int64_t{1} << 29;
  while (bytes > 1 && !fits(bytes)) bytes /= 2;
  const auto deadline = std::chrono::steady_clock::now() + 500ms;
  for (int i = 0; i < 512 && (i < 2 || std::chrono::steady_clock::now() < deadline); ++i) {
    if (!fits(bytes)) fail(OD_FAILED, "deallocate leaks: ", bytes, " bytes fit no longer");
  }
}

// Fills a buffer many times over on one queue, and reads it on the same one or on another.
void read_after_writes(const Lane& home, Random& random, bool across) {
  const std::shared_ptr<void> buffer = home.allocate(kLongCopyBytes);
  const Bytes stale = noise(kLongCopyBytes, random);
  const Bytes fresh = noise(kLongCopyBytes, random);
  Bytes seen(kLongCopyBytes);
  std::shared_ptr<void> written;
  const od_space_def& space = *home.space;
  {
    const OwnLane writer(home);
    const OwnLane other(home);
    for (int i = 0; i < kLongCopies; ++i) writer.upload(buffer.get(), 0, stale);
    writer.upload(buffer.get(), 0, fresh);
    written = writer.record();
    if (across) must(space.queue_wait(space.state, other.queue, written.get()));
    const Lane& reader = across ? other : writer;
    reader.download(buffer.get(), 0, seen);
    const std::shared_ptr<void> read = reader.record();
    const bool is_early = space.event_happened(space.state, read.get()) != 0 && seen != fresh;
    must(space.event_wait(space.state, read.get()));
    if (seen != fresh) {
      fail(OD_FAILED, across ? "queue_wait does not hold work back until the event"
                             : "work on a queue runs out of order, or event_wait returns early");
    }
    if (is_early) fail(OD_FAILED, "event_happened says yes before the work is done");
  }
  must(space.event_wait(space.state, written.get()));
  if (space.event_happened(space.state, written.get()) == 0) {
    fail(OD_FAILED, "an event has not happened after event_wait");
  }
}

// Through the runtime: every handle but the last is dropped at once, and another context reads.
void release_while_pending(const Lab& lab, const std::string& device, Random& random) {
  constexpr int kSteps = 12;
  const auto sum_on = [](const std::string& place, Random own) {
    const auto next = [&] {
      return draw(DType::kFloat32, {16384}, {}, own).tensor().to_device(place);
    };
    Tensor sum = next();
    for (int i = 0; i < kSteps; ++i) {
      sum = call("add", {sum, next()});
      od_runtime_trim(ContextScope::current().runtime());
    }
    return sum;
  };
  const Array expected = [&] {
    const Context context(lab.oracle);
    return Array::of(sum_on("cpu", random));
  }();
  lab.for_each_offer({.inspects = false}, 1, false, [&] {
    const Tensor sum = sum_on(device, random);
    const Context reader(lab.subject);
    demand_equal(Array::of(sum), expected, {kSteps, true}, "a sum of buffers that were released");
  });
}

void run_tasks(const od_thread_pool& pool, int count) {
  struct Tasks {
    std::vector<std::atomic<int>> runs;
    std::atomic<bool> strayed = false;
  };
  // A pool that returns early leaves tasks running, which then keep their state.
  auto tasks = std::make_unique<Tasks>();
  tasks->runs = std::vector<std::atomic<int>>(count);
  const auto task = [](void* argument, int32_t index) {
    auto& own = *static_cast<Tasks*>(argument);
    std::this_thread::sleep_for(200us * (index % 4));
    if (index < 0 || index >= std::ssize(own.runs)) return own.strayed.store(true);
    ++own.runs[index];
  };
  pool.parallel_for(pool.state, count, task, tasks.get());
  if (tasks->strayed) fail(OD_FAILED, "it ran a task outside [0, ", count, ')');
  for (int i = 0; i < count; ++i) {
    if (const int runs = tasks->runs[i]; runs != 1) {
      static_cast<void>(tasks.release());  // NOLINT(bugprone-unused-return-value)
      fail(OD_FAILED, "when it returned, task ", i, " of ", count, " had run ", runs, " times");
    }
  }
}

}  // namespace

void check_spaces(const Lab& lab) {
  for (const auto& entry : lab.spy.spaces) {
    const std::string& name = entry.first;
    if (entry.second.device_count == 0) lab.runner.note(text("space ", name, " has no device"));
    for (int64_t index = 0; index < entry.second.device_count; ++index) {
      const Lane home{&entry.second, index};
      const auto run = [&](const char* aspect,
                           const std::function<void(const Lane&, Random&)>& body) {
        lab.runner.run("space/" + name, text(index, '/', aspect), [&]() -> Marks {
          Random random = random_for(aspect, lab.options.seed);
          body(home, random);
          return {text("property ", aspect)};
        });
      };
      run("transfers", transfers);
      run("concurrent", concurrent);
      run("out-of-memory", out_of_memory);
      run("leaks", leaks);
      if (home.has_queues()) {
        run("order",
            [](const Lane& lane, Random& random) { read_after_writes(lane, random, false); });
        run("across-queues",
            [](const Lane& lane, Random& random) { read_after_writes(lane, random, true); });
      }
      run("pending", [&](const Lane& /*lane*/, Random& random) {
        release_while_pending(lab, lab.devices_of(name).at(index), random);
      });
    }
  }
}

void check_pools(const Lab& lab) {
  for (const od_thread_pool& pool : lab.spy.pools) {
    const std::string group = "pool/" + lab.plugin["pools"][size_t{0}].string();
    for (const int count : {1, 2, 3, 8}) {
      lab.runner.run(group, text(count, "/alone"), [&]() -> Marks {
        run_tasks(pool, count);
        return {"property tasks"};
      });
      lab.runner.run(group, text(count, "/concurrent"), [&]() -> Marks {
        in_parallel(3, [&](int /*caller*/) {
          for (int round = 0; round < 4; ++round) run_tasks(pool, count);
        });
        return {"property concurrent"};
      });
    }
  }
}

}  // namespace opdock::cli::checker
