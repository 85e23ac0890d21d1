// nonzero counts a plain mask, and then lists it. It allocates, so it is not for real time.
#include "simd/ops/indexing.hpp"

namespace opdock::simd {
namespace {

struct Nonzero {
  static void query(Query& query) {
    if (!query.input(0).is_plain()) return query.decline("it takes only a plain mask");
    query.offer({.cost_ns = static_cast<double>(query.input(0).elements())});
  }

  static void run(const Frame& frame) {
    const Ints shape = frame.input_desc(0).shape();
    const int64_t last = std::ssize(shape) - 1;
    const auto* mask = frame.input<uint8_t>(0);
    const int64_t count = element_count(shape) - std::count(mask, mask + element_count(shape), 0);
    frame.allocate_output(0, Shape{last + 1, count});
    auto* indices = frame.output<int64_t>();
    int64_t* columns = indices + last * count;
    const int64_t width = shape[last];
    Shape row(last);
    for (int64_t found = 0; found < count; mask += width) {
      const int64_t first = found;
      // Without a branch on the mask, which no predictor could learn.
      for (int64_t column = 0; column < width && found < count; ++column) {
        columns[found] = column;
        found += mask[column] != 0 ? 1 : 0;
      }
      for (int64_t axis = 0; axis < last; ++axis) {
        std::fill_n(indices + axis * count + first, found - first, row[axis]);
      }
      for (int64_t axis = last - 1; axis >= 0 && ++row[axis] == shape[axis]; --axis) row[axis] = 0;
    }
  }
};

}  // namespace

void add_nonzero_kernel(Registrar& registrar) { registrar.add_kernel<Nonzero>("nonzero", "rows"); }

}  // namespace opdock::simd
