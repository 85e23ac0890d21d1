#include "native/trainer.hpp"

#include "native/block.hpp"
#include "native/values.hpp"

namespace opdock::python {
namespace {

class TrainerHandle {
 public:
  TrainerHandle(nb::handle block, const char* optimizer, const nb::dict& settings) {
    Thread& thread = Thread::current();
    Lent lent(Lent::Arrays::kBorrow);
    lent.add_keywords(settings);
    thread.check(od_trainer_create(thread.get(), block_of(block).get(), optimizer, lent.data(),
                                   lent.count(), handle_.slot()));
  }

  void configure(const nb::dict& settings) {
    Lent lent(Lent::Arrays::kBorrow);
    lent.add_keywords(settings);
    use([&](od_context*) {
      return od_trainer_configure(handle_.get(), lent.data(), lent.count());
    });
  }

  void step() {
    use([&](od_context* context) { return od_trainer_step(context, handle_.get()); });
  }

  nb::object report() {
    OwnedValue report;
    use([&](od_context*) { return od_trainer_report(handle_.get(), &report); });
    return to_python(report);
  }

  void save(const nb::bytes& path, const nb::dict& extra) {
    Lent lent(Lent::Arrays::kBorrow);
    lent.add(extra);
    const char* file = path.c_str();
    use([&](od_context* context) {
      return od_trainer_save(context, handle_.get(), file, lent.data());
    });
  }

  nb::object load(const nb::bytes& path) {
    OwnedValue extra;
    const char* file = path.c_str();
    use([&](od_context* context) { return od_trainer_load(context, handle_.get(), file, &extra); });
    return to_python(extra);
  }

 private:
  // A call may let go of the interpreter's lock, and a trainer is for one thread at a time.
  template <class Call>
  void use(const Call& call) {
    Thread& thread = Thread::current();
    if (is_busy_.test_and_set()) fail(OD_FAILED, "another thread is using the trainer");
    od_error* error = call(thread.get());
    is_busy_.clear();
    thread.check(error);
  }

  detail::Handle<od_trainer, &od_api::trainer_retain, &od_api::trainer_release> handle_{
      od_get_api(), nullptr};
  std::atomic_flag is_busy_;
};

}  // namespace

void add_trainer_type(nb::module_& module) {
  nb::class_<TrainerHandle>(module, "TrainerHandle")
      .def(nb::init<nb::handle, const char*, const nb::dict&>())
      .def("configure", &TrainerHandle::configure)
      .def("step", &TrainerHandle::step)
      .def("report", &TrainerHandle::report)
      .def("save", &TrainerHandle::save)
      .def("load", &TrainerHandle::load);
}

}  // namespace opdock::python
