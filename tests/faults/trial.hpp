// Runs a scenario once for each allocation or callback in it, with that one failing.
#pragma once

#include "faults/injector.hpp"
#include "support/support.hpp"

namespace opdock::test {

using Results = std::vector<std::vector<double>>;

class Trial {
 public:
  explicit Trial(Fault fault) : fault_(fault) {}

  // Runs `work`, where the fault may strike. If that makes it throw, it is run again on the same
  // objects, which must be none the worse. `recover` comes in between.
  void step(
      const std::function<void()>& work, const std::function<void()>& recover = [] {}) {
    const bool had_struck = has_struck();
    try {
      watch();
      work();
      unwatch();
      if (has_struck()) spare();
      return;
    } catch (const Error& error) {
      unwatch();
      if (had_struck || !has_struck()) throw;
      const std::string_view message = error.what();
      EXPECT_TRUE(fault_ == Fault::kCallback ? message.find(kInjected) != std::string_view::npos
                                             : error.code() == OD_OUT_OF_MEMORY)
          << "error " << error.code() << " does not name its cause: " << message;
    } catch (const std::bad_alloc&) {  // from the wrappers
      unwatch();
      if (had_struck || !has_struck()) throw;
    }
    spare();
    ++errors;
    recover();
    work();
  }

  // Every scenario ends with this. What it then releases finds no memory at all.
  Results results(const std::vector<Tensor>& tensors) {
    Results numbers;
    step([&] {
      numbers.clear();
      for (const Tensor& tensor : tensors) numbers.push_back(values(tensor));
    });
    if (fault_ == Fault::kExhaustion && has_struck()) {
      plan_fault(fault_, 0);
      watch();
    }
    return numbers;
  }

  int64_t errors = 0;

 private:
  Fault fault_;
};

}  // namespace opdock::test
