// A runtime whose `cuda` is the emulation.
#pragma once

#include "emulation/probe.hpp"
#include "support/support.hpp"

namespace opdock::test {

class Cuda : public ::testing::Test {
 protected:
  static std::string policy(std::string_view more = "") {
    return text("[plugins]\npaths = ['" OPDOCK_EMULATION "', '" OPDOCK_BUNDLED
                "/reference.so', '" OPDOCK_BUNDLED "/nn.so']\n",
                more);
  }
  static Tensor there(const Tensor& x) { return x.to_device("cuda"); }

  // From here on a fallback or a reorder is an error, and counting starts.
  void watch(std::string_view more = "") {
    session.runtime.configure_text(policy(text(strict(), '\n', more)));
    mark();
  }
  void mark() {
    session.mark();
    marked = emulation::kProbe.counts();
  }
  int64_t launches() const { return emulation::kProbe.counts().launches - marked.launches; }
  int64_t library_calls() const {
    return emulation::kProbe.counts().library_calls - marked.library_calls;
  }
  int64_t graph_launches() const {
    return emulation::kProbe.counts().graph_launches - marked.graph_launches;
  }

  Session session{policy(), OD_RUNTIME_NO_BUNDLED_PLUGINS};
  emulation::Counts marked;
};

}  // namespace opdock::test
