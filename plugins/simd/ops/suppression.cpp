// non_max_suppression takes a class's best candidates a batch at a time, so it orders only those
// that it gets to. It allocates, so it is not for real time.
#include "simd/gemm/rows.hpp"
#include "simd/grid.hpp"
#include "simd/ops/above.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

struct Box {
  float top, left, bottom, right, area;
};

// Coordinate by coordinate, so that a new box is tested against several at once.
class KeptBoxes {
 public:
  int64_t count() const { return std::ssize(areas_); }
  void clear() {
    for (std::vector<float>* list : {&tops_, &lefts_, &bottoms_, &rights_, &areas_}) list->clear();
  }
  void add(const Box& box) {
    tops_.push_back(box.top);
    lefts_.push_back(box.left);
    bottoms_.push_back(box.bottom);
    rights_.push_back(box.right);
    areas_.push_back(box.area);
  }

  // Whether one of those from `start` on does.
  bool hide(const Box& box, float most_overlap, int64_t start) const {
    constexpr int64_t kBlock = 16;
    const bool hides_apart = 0 > most_overlap;
    for (int64_t first = start; first < count(); first += kBlock) {
      int32_t found = 0;
      for (int64_t i = first, end = std::min(first + kBlock, count()); i < end; ++i) {
        const float height = std::min(bottoms_[i], box.bottom) - std::max(tops_[i], box.top);
        const float width = std::min(rights_[i], box.right) - std::max(lefts_[i], box.left);
        const float shared = height * width;
        const int32_t meets = (height > 0 ? 1 : 0) & (shared > 0 ? 1 : 0);
        found |= meets & (shared / (areas_[i] + box.area - shared) > most_overlap ? 1 : 0);
      }
      if (found != 0 || hides_apart) return true;
    }
    return false;
  }

 private:
  std::vector<float> tops_, lefts_, bottoms_, rights_, areas_;
};

// The boxes of one sample, where they lie.
struct GivenBoxes {
  Box operator[](int64_t index) const {
    const auto sides = [&](int axis) {
      const float a = numbers[index * box_step + axis * side_step];
      const float b = numbers[index * box_step + (axis + 2) * side_step];
      return are_centered ? std::pair(a - b / 2, a + b / 2)
                          : std::pair(std::min(a, b), std::max(a, b));
    };
    const auto [top, bottom] = sides(0);
    const auto [left, right] = sides(1);
    return {top, left, bottom, right, (bottom - top) * (right - left)};
  }

  const float* numbers;
  int64_t box_step;
  int64_t side_step;
  bool are_centered;
};

double suppression_ns(const Signature& call) {
  return cost::kScoreNs * static_cast<double>(call.input(1).elements());
}

class Suppression {
 public:
  static void query(Query& query) {
    const DescView boxes = query.input(0);
    const DescView scores = query.input(1);
    query.offer({.cost_ns = common::threaded_ns(query.machine(), suppression_ns(query)),
                 .inputs = {boxes.is_blocked() ? Desc::plain(boxes) : Desc(boxes),
                            Rows(scores.shape()).contiguous(scores)}});
  }

  explicit Suppression(const Signature& call)
      : is_centered_(call.flag("centered")),
        classes_(call.input(1).extent(1)),
        lines_(call.input(1).extent(0) * classes_),
        threads_(static_cast<int>(std::min<int64_t>(
            common::threads_for(call.machine(), suppression_ns(call)), lines_))) {}

  void run(const Frame& frame) const {
    std::vector<Shape> shares(threads_);
    frame.parallel_for(threads_, [&](int thread) {
      Workspace work;
      const Interval mine = Interval{0, lines_}.share(thread, threads_);
      for (int64_t line = mine.begin; line < mine.end; ++line)
        select(frame, line / classes_, line % classes_, work);
      shares[thread] = std::move(work.selected);
    });
    int64_t count = 0;
    for (const Shape& share : shares) count += std::ssize(share);
    frame.allocate_output(0, Shape{count / 3, 3});
    auto* next = frame.output<int64_t>();
    for (const Shape& share : shares) next = std::ranges::copy(share, next).out;
  }

 private:
  static constexpr int64_t kFirstBatch = 32;

  struct Workspace {
    std::vector<std::pair<float, int64_t>> candidates;  // scores, and negated indices
    KeptBoxes kept;
    Shape selected;
  };

  void select(const Frame& frame, int64_t sample, int64_t kind, Workspace& work) const {
    const DescView given = frame.input_desc(0);
    const GivenBoxes boxes{frame.input<float>(0) + sample * given.stride(0), given.stride(1),
                           given.stride(2), is_centered_};
    const DescView all = frame.input_desc(1);
    const float* scores = frame.input<float>(1) + sample * all.stride(0) + kind * all.stride(1);
    auto& candidates = work.candidates;
    candidates.clear();
    for_each_passing(
        scores, 0, all.extent(2),
        [least = *frame.input<float>(4)](float score) { return score > least; },
        [&](int64_t i) { candidates.emplace_back(scores[i], -i); });
    work.kept.clear();
    const float most_overlap = *frame.input<float>(3);
    int64_t swept = 0;  // so many of the kept boxes hide no candidate
    const auto is_hidden = [&](const auto& candidate) {
      return work.kept.hide(boxes[-candidate.second], most_overlap, swept);
    };
    const int64_t most = *frame.input<int64_t>(2);
    for (int64_t batch = kFirstBatch; !candidates.empty(); batch *= 4) {
      const auto end = candidates.begin() + std::min(batch, std::ssize(candidates));
      std::ranges::partial_sort(candidates, end, std::greater());
      int64_t refused = 0;
      for (auto best = candidates.begin(); best != end; ++best) {
        if (work.kept.count() >= most) return;
        if (is_hidden(*best)) {
          ++refused;
          continue;
        }
        work.kept.add(boxes[-best->second]);
        work.selected.insert(work.selected.end(), {sample, kind, -best->second});
      }
      candidates.erase(candidates.begin(), end);
      // Most of the rest are then hidden too, and need never be ordered.
      if (2 * refused > batch && work.kept.count() < most) {
        std::erase_if(candidates, is_hidden);
        swept = work.kept.count();
      }
    }
  }

  bool is_centered_;
  int64_t classes_;
  int64_t lines_;
  int threads_;
};

}  // namespace

void add_suppression_kernel(Registrar& registrar) {
  registrar.add_kernel<Suppression>("non_max_suppression", "batches");
}

}  // namespace opdock::simd
