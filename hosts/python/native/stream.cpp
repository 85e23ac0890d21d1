#include "native/stream.hpp"

#include <deque>

#include "native/block.hpp"
#include "native/values.hpp"

namespace opdock::python {
namespace {

class StreamHandle {
 public:
  StreamHandle(nb::handle block, nb::handle examples, nb::handle time_axis, const nb::dict& state,
               const nb::list& controls, bool real_time, bool fixed_latency) {
    Thread& thread = Thread::current();
    Lent lent(Lent::Arrays::kBorrow);
    for (const nb::handle value : {examples, time_axis, nb::handle(state), nb::handle(controls)})
      lent.add(value);
    const od_stream_def definition{
        sizeof(od_stream_def),
        (real_time ? 0 : OD_STREAM_ANY_KERNEL) | (fixed_latency ? OD_STREAM_FIXED_LATENCY : 0),
        lent.data(),
        lent.data() + 1,
        lent.data() + 2,
        lent.data() + 3};
    od_stream* made = nullptr;
    od_error* error = od_stream_create(thread.get(), block_of(block).get(), &definition, &made);
    stream_.reset(made);
    thread.check(error);
  }
  explicit StreamHandle(StreamHandle* other) {
    od_stream* made = nullptr;
    other->use([&](od_context*, od_stream* stream) { return od_stream_copy(stream, &made); });
    stream_.reset(made);
  }

  nb::object push(const nb::tuple& positional, const nb::dict& keywords) {
    Lent chunks(Lent::Arrays::kBorrow);
    chunks.add_arguments(positional.ptr(), keywords.ptr());
    OwnedValue result;
    use([&](od_context* context, od_stream* stream) {
      return od_stream_push_tensors(context, stream, chunks.data(), chunks.count(), &result);
    });
    return to_python(result);
  }
  nb::object flush() {
    OwnedValue result;
    use([&](od_context* context, od_stream* stream) {
      return od_stream_flush_tensors(context, stream, &result);
    });
    return to_python(result);
  }

  static nb::object push_many(const nb::list& streams, const nb::list& chunks) {
    if (streams.size() != chunks.size())
      fail(OD_INVALID_ARGUMENT, "there are ", streams.size(), " streams, but ", chunks.size(),
           " chunks");
    Lent lent(Lent::Arrays::kBorrow);
    for (const nb::handle chunk : chunks) lent.add(chunk);
    std::deque<Claim> claims;
    std::vector<od_stream*> handles;
    for (const nb::handle each : streams) {
      auto& stream = nb::cast<StreamHandle&>(each);
      claims.emplace_back(stream, "a stream is given twice, or another thread is using it");
      handles.push_back(stream.stream_.get());
    }
    Thread& thread = Thread::current();
    OwnedValue result;
    thread.check(
        od_stream_push_many(thread.get(), handles.data(), lent.data(), lent.count(), &result));
    return to_python(result);
  }

  // These two may come while another thread pushes.
  void set(const nb::dict& controls) {
    Lent lent(Lent::Arrays::kBorrow);
    lent.add(controls);
    Thread& thread = Thread::current();
    thread.check(od_stream_set_controls(thread.get(), stream_.get(), lent.data()));
  }
  void replace(StreamHandle& other) {
    other.use([&](od_context*, od_stream* next) { return od_stream_replace(stream_.get(), next); });
  }

  int64_t latency() {
    const Claim claim(*this);
    return od_stream_latency(stream_.get(), 0);
  }
  int64_t delay() {
    int64_t frames = 0;
    use([&](od_context*, od_stream* stream) -> od_error* {
      frames = od_stream_delay(stream);
      return nullptr;
    });
    return frames;
  }
  void prime() {
    use([](od_context*, od_stream* stream) { return od_stream_prime(stream); });
  }
  void reset() {
    use([](od_context*, od_stream* stream) -> od_error* {
      od_stream_reset(stream);
      return nullptr;
    });
  }

  nb::object report() {
    OwnedValue map;
    use([&](od_context*, od_stream* stream) { return od_stream_report(stream, &map); });
    return to_python(map);
  }
  nb::object state() {
    OwnedValue map;
    use([&](od_context* context, od_stream* stream) {
      return od_stream_state(context, stream, &map);
    });
    return to_python(map);
  }
  void set_state(const nb::dict& map) {
    Lent lent(Lent::Arrays::kBorrow);
    lent.add(map);
    use([&](od_context* context, od_stream* stream) {
      return od_stream_set_state(context, stream, lent.data());
    });
  }

 private:
  // A call may let go of the interpreter's lock, and a stream is for one thread at a time.
  class Claim {
   public:
    explicit Claim(StreamHandle& stream, const char* refusal = "another thread is using the stream")
        : is_busy_(stream.is_busy_) {
      if (is_busy_.test_and_set()) fail(OD_FAILED, refusal);
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { is_busy_.clear(); }

   private:
    std::atomic_flag& is_busy_;
  };

  template <class Call>
  void use(const Call& work) {
    Thread& thread = Thread::current();
    const Claim claim(*this);
    thread.check(work(thread.get(), stream_.get()));
  }

  std::unique_ptr<od_stream, void (*)(od_stream*)> stream_{nullptr, od_stream_release};
  std::atomic_flag is_busy_;
};

}  // namespace

void add_stream_type(nb::module_& module) {
  module.def("push_many", &StreamHandle::push_many);
  nb::class_<StreamHandle>(module, "StreamHandle")
      .def(nb::init<nb::handle, nb::handle, nb::handle, const nb::dict&, const nb::list&, bool,
                    bool>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def(nb::init<StreamHandle*>())
      .def("push", &StreamHandle::push)
      .def("flush", &StreamHandle::flush)
      .def("set", &StreamHandle::set)
      .def("replace", &StreamHandle::replace)
      .def("latency", &StreamHandle::latency)
      .def("delay", &StreamHandle::delay)
      .def("prime", &StreamHandle::prime)
      .def("reset", &StreamHandle::reset)
      .def("report", &StreamHandle::report)
      .def("state", &StreamHandle::state)
      .def("set_state", &StreamHandle::set_state);
}

}  // namespace opdock::python
