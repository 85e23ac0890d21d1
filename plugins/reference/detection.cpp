// Operators on boxes.
#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

struct BoundingBox {
  // From two opposite corners, or from a center and two sides.
  BoundingBox(const Operand& boxes, int64_t sample, int64_t box, bool is_centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const auto a = static_cast<float>(boxes.get<double>(Shape{sample, box, axis}));
      const auto b = static_cast<float>(boxes.get<double>(Shape{sample, box, axis + 2}));
      low[axis] = is_centered ? a - b / 2 : std::min(a, b);
      high[axis] = is_centered ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // The intersection over the union.
  float overlap(const BoundingBox& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const float side =
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      shared *= std::max(side, 0.0F);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

class Suppression {
 public:
  static void query(Query& query) {
    query.offer({.cost_ns = kNsPerElement * static_cast<double>(query.input(1).elements())});
  }

  explicit Suppression(const Signature& call) : is_centered_(call.flag("centered")) {}

  void run(const Frame& frame) const {
    const Operand scores(frame.raw().inputs[1]);
    Shape selected;
    for_each_index(scores.shape().first(2), [&](Ints row) {
      for (const int64_t box : select(frame, row[0], row[1]))
        selected.insert(selected.end(), {row[0], row[1], box});
    });
    frame.allocate_output(0, Shape{std::ssize(selected) / 3, 3});
    const Operand out(frame.raw().outputs[0]);
    for_each_index(out.shape(), [&](Ints at) { out.set(at, selected[at[0] * 3 + at[1]]); });
  }

 private:
  Shape select(const Frame& frame, int64_t sample, int64_t kind) const {
    const auto operand = [&](int index) { return Operand(frame.raw().inputs[index]); };
    const Operand boxes = operand(0);
    const Operand scores = operand(1);
    const auto most_boxes = operand(2).get<int64_t>(int64_t{0});
    const auto most_overlap = operand(3).get<double>(int64_t{0});
    const auto least_score = operand(4).get<double>(int64_t{0});
    std::vector<std::pair<double, int64_t>> candidates;
    for (int64_t box = 0; box < scores.extent(2); ++box) {
      const auto score = scores.get<double>(Shape{sample, kind, box});
      if (score > least_score) candidates.emplace_back(-score, box);
    }
    std::ranges::sort(candidates);
    Shape indices;
    std::vector<BoundingBox> kept;
    for (const auto& candidate : candidates) {
      if (std::ssize(kept) >= most_boxes) break;
      const BoundingBox box(boxes, sample, candidate.second, is_centered_);
      const auto hides = [&](const BoundingBox& better) {
        return better.overlap(box) > most_overlap;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      indices.push_back(candidate.second);
    }
    return indices;
  }

  bool is_centered_;
};

}  // namespace

void add_detection(Registrar& registrar) {
  registrar.add_kernel<Suppression>("non_max_suppression", "loop");
}

}  // namespace opdock::reference
