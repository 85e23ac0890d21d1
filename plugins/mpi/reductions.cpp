#include "mpi/reductions.hpp"

#include <cmath>
#include <functional>
#include <limits>

namespace opdock::mpi {
namespace {

struct Sum {
  template <class T>
  T operator()(T a, T b) const {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
  }
};

// Ranks may combine in either order, and must all get the same bits.
template <class Beats>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isunordered(a, b)) return std::numeric_limits<T>::quiet_NaN();
      if (a == b) return Beats()(std::signbit(b), std::signbit(a)) ? a : b;
    }
    return Beats()(a, b) ? a : b;
  }
};

template <class T, class Combine>
void combine(void* source, void* target, int* count, MPI_Datatype* /*type*/) {
  const T* others = static_cast<const T*>(source);
  for (T& own : std::span(static_cast<T*>(target), *count)) own = Combine()(own, *others++);
}

template <class T>
MPI_User_function* combiner_of(std::string_view reduction) {
  if (reduction == "sum") return combine<T, Sum>;
  return reduction == "max" ? combine<T, Extreme<std::greater<>>>
                            : combine<T, Extreme<std::less<>>>;
}

template <class Signed>
MPI_User_function* combiner_of_width(DType dtype, std::string_view reduction) {
  return is_signed_integer(dtype) ? combiner_of<Signed>(reduction)
                                  : combiner_of<std::make_unsigned_t<Signed>>(reduction);
}

}  // namespace

MPI_User_function* combiner_for(DType dtype, std::string_view reduction) {
  if (dtype == DType::kFloat32) return combiner_of<float>(reduction);
  if (dtype == DType::kFloat64) return combiner_of<double>(reduction);
  if (size_of(dtype) == 1) return combiner_of_width<int8_t>(dtype, reduction);
  if (size_of(dtype) == 2) return combiner_of_width<int16_t>(dtype, reduction);
  if (size_of(dtype) == 4) return combiner_of_width<int32_t>(dtype, reduction);
  return combiner_of_width<int64_t>(dtype, reduction);
}

}  // namespace opdock::mpi
