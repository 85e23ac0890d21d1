#include "cuda/kernel.hpp"

#include "cuda/moves.hpp"
#include "opdock/cpp/space.hpp"

namespace opdock::cuda {
namespace {

constexpr double kLaunchNs = 3000;
constexpr double kBytesPerNs = 2500;

Call call_of(const Signature& signature, const Offer& offer = {}) {
  const auto chosen = [](const std::vector<std::optional<Desc>>& layouts, size_t index,
                         const DescView& given) {
    return index < layouts.size() && layouts[index] ? DescView(layouts[index]->get()) : given;
  };
  Call call{signature, {}, chosen(offer.outputs, 0, signature.output())};
  for (int i = 0; i < signature.input_count(); ++i) {
    call.inputs.push_back(chosen(offer.inputs, i, signature.input(i)));
  }
  return call;
}

// Zeros for the lanes that lie past the extent of each blocked axis.
Moves padding_of(const DescView& out) {
  Moves zeros(out.dtype());
  if (!out.is_blocked()) return zeros;
  Shape extents(out.shape().begin(), out.shape().end());
  for (int padded = 0; padded < out.rank(); ++padded) {
    const int64_t whole = out.outer_extent(padded) * out.block(padded);
    if (whole == extents[padded]) continue;
    Nest nest;
    for (int axis = 0; axis < out.rank(); ++axis) {
      const int64_t first = axis == padded ? extents[axis] : 0;
      nest.add(axis == padded ? whole - first : extents[axis], {stride_of(out, axis, first)});
    }
    zeros.add(Moves::kZeros, nest);
    extents[padded] = whole;
  }
  return zeros;
}

class Kernel {
 public:
  // Planning is the one test of whether a call can be done, so the query plans too.
  static void query(Query& query, const Recipe& recipe) try {
    const Offer offer = recipe.offer(query);
    const Kernel trial(call_of(query, offer), recipe);
    query.offer(offer);
  } catch (const Error& error) {
    if (error.code() != OD_UNSUPPORTED) throw;
    query.decline(error.what());
  }

  Kernel(const Signature& signature, const Recipe& recipe) : Kernel(call_of(signature), recipe) {}

  int64_t scratch_bytes() const { return work_.scratch_bytes; }

  void run(const Frame& frame) const {
    const Launch launch{frame.raw(), queue_of<Space>(frame), frame};
    const DeviceScope scope(launch.queue.device());
    work_.enqueue(launch);
    padding_.enqueue(launch);
  }

 private:
  Kernel(const Call& call, const Recipe& recipe)
      : work_(recipe.plan(call)), padding_(padding_of(call.output)) {}

  Work work_;
  Moves padding_;
};

Offer like_largest_of(const Signature& call, int candidates) {
  Offer offer{.cost_ns = cost_ns(call)};
  const DescView out = call.output();
  if (out.has_layout()) return offer;
  std::optional<DescView> largest;
  for (int i = 0; i < candidates; ++i) {
    const DescView input = call.input(i);
    if (input.rank() == out.rank() && (!largest || input.elements() > largest->elements())) {
      largest = input;
    }
  }
  offer.outputs.emplace_back(largest ? Desc::dense(out, largest->layout()) : Desc::plain(out));
  return offer;
}

}  // namespace

void add_kernel(Registrar& registrar, std::string_view op, std::string_view name, Recipe recipe) {
  registrar.add_kernel<Kernel>({std::string(op), std::string(name), "cuda"}, std::move(recipe));
}

double cost_ns(const Signature& call, double flops, double flops_per_ns) {
  const bool is_known = std::ranges::count(call.output().shape(), OD_UNKNOWN) == 0;
  auto bytes = static_cast<double>(is_known ? call.output().bytes() : 0);
  for (int i = 0; i < call.input_count(); ++i) bytes += static_cast<double>(call.input(i).bytes());
  return kLaunchNs + bytes / kBytesPerNs + flops / flops_per_ns;
}

Offer like_largest_input(const Signature& call) {
  return like_largest_of(call, call.input_count());
}

Offer like_first_input(const Signature& call) { return like_largest_of(call, 1); }

Offer in_place(const Signature& call) {
  Offer offer = like_largest_input(call);
  offer.flags = OD_OFFER_IN_PLACE;
  return offer;
}

Offer updating(const Signature& call) {
  Offer offer = like_first_input(call);
  offer.flags = OD_OFFER_IN_PLACE;
  return offer;
}

Offer all_plain(const Signature& call) {
  Offer offer{.cost_ns = cost_ns(call)};
  for (int i = 0; i < call.input_count(); ++i)
    offer.inputs.emplace_back(Desc::plain(call.input(i)));
  if (std::ranges::count(call.output().shape(), OD_UNKNOWN) == 0)
    offer.outputs.emplace_back(Desc::plain(call.output()));
  return offer;
}

}  // namespace opdock::cuda
