// Kernels for relu whose estimates rank them wrongly, by so much that no noise can hide it.
#include <thread>

#include "opdock/cpp/registrar.hpp"

namespace {

using namespace opdock;

struct Character {
  double estimate_ns;
  int sleep_ms;
  float floor;  // 0 gives relu
};

class Relu {
 public:
  static void query(Query& query, Character character) {
    const Desc plain = Desc::plain(query.input(0));
    query.offer({.cost_ns = character.estimate_ns, .inputs = {plain}, .outputs = {plain}});
  }

  Relu(const Signature& /*call*/, Character character) : character_(character) {}

  void run(const Frame& frame) const {
    std::this_thread::sleep_for(std::chrono::milliseconds(character_.sleep_ms));
    for (int64_t i = 0; i < frame.input_desc(0).elements(); ++i) {
      frame.output<float>()[i] = std::max(frame.input<float>(0)[i], character_.floor);
    }
  }

 private:
  Character character_;
};

void add_all(Registrar& registrar) {
  registrar.add_kernel<Relu>("relu", "boastful", Character{1, 10, 0});
  registrar.add_kernel<Relu>("relu", "careless", Character{10, 0, 0.01F});
  registrar.add_kernel<Relu>("relu", "lazy", Character{100, 40, 0});
  registrar.add_kernel<Relu>("relu", "modest", Character{1e9, 0, 0});
}

}  // namespace

OPDOCK_PLUGIN(add_all, "liar", "Estimates that lie")
