#include "core/plans/restoring.hpp"

#include "core/eager/call.hpp"
#include "core/eager/selection.hpp"
#include "core/graph/exactness.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

using registry::Origin;

bool covers_storage(const Tensor& view) {
  const Descriptor& desc = view.desc();
  return desc.bytes() == view.storage().bytes() && !desc.may_repeat() && !desc.is_blocked();
}

// A view of some storage, without a reference to that.
struct Window {
  explicit Window(const Tensor& view) : desc(&view.desc()), offset(view.offset()) {}
  TensorRef on(const StorageRef& storage) const { return make_ref<Tensor>(desc, storage, offset); }

  DescriptorRef desc;
  int64_t offset;
};

// An opaque layout may hold only sums of the elements.
bool gives_back(Context& context, const Tensor& view, Tensor& packed) {
  const int64_t bytes = view.storage().bytes();
  if (!packed.desc().is_opaque()) return true;
  const StorageRef copy = context.allocate_storage(view.device(), bytes);
  try {
    copy_into(context, packed, Window(view).on(copy), Origin::kReadout);
  } catch (const Error& error) {
    if (error.code() != OD_UNSUPPORTED) throw;
    return false;
  }
  return std::memcmp(copy->buffer(), view.storage().buffer(), bytes) == 0;
}

// A null result is made.
void cast_into(Context& context, Tensor& x, DType dtype, TensorRef& result) {
  const od_value attribute = Attribute("dtype", dtype);
  Tensor* input = &x;
  dispatch(context, context.runtime().op("cast"), {&input, 1}, {&attribute, 1}, {&result, 1});
}

struct WayBack {
  void operator()(void* buffer) const {
    Context context(*runtime);
    const Context::Entry entry(context);
    context.use(dispatcher);
    const StorageRef whole = Storage::wrap(*runtime, buffer);
    if (!before_cast) return copy_into(context, *packed, unpacked.on(whole), Origin::kReadout);
    const TensorRef narrow = context.allocate(after_cast);
    copy_into(context, *packed, unpacked.on(&narrow->storage()), Origin::kReadout);
    TensorRef wide = before_cast->on(whole);
    cast_into(context, *narrow, wide->desc().dtype(), wide);
  }

  Runtime* runtime;  // which `packed` keeps alive
  std::shared_ptr<Dispatcher> dispatcher;
  TensorRef packed;
  Window unpacked;
  std::optional<Window> before_cast{};
  DescriptorRef after_cast{};
};

}  // namespace

Stower::Stower(Context& context, const Graph& graph, const EdgeValues& values)
    : context_(context), graph_(graph) {
  for (const TensorRef& value : values) {
    if (value) loans_.try_emplace(&value->storage(), value->storage());
  }
}

void Stower::note(const Node& node, const EdgeValues& values) {
  if (node.is("quantize_rows") && values[node.inputs[0]]) halve(*values[node.inputs[0]], values);
  if (!node.is("cast") || !values[node.inputs[0]]) return;
  const TensorRef& source = values[node.inputs[0]];
  const Tensor& result = *values[node.outputs[0]];
  const DType from = source->desc().dtype();
  const DType to = result.desc().dtype();
  const bool is_exact = (is_float(from) && is_float(to) && size_of(to) > size_of(from)) ||
                        narrows_exactly(graph_, node);
  if (is_exact && covers_storage(*source) && loans_.contains(&source->storage()))
    exact_casts_.emplace(result.storage().id(), Cast{source, &result.desc()});
}

// Quantizing cannot be undone, so the way back is a copy in 16 bits, if those hold the weight.
void Stower::halve(const Tensor& weight, const EdgeValues& values) {
  Storage& storage = weight.storage();
  const auto loan = loans_.find(&storage);
  if (loan == loans_.end() || !loan->second.has_effect()) return;
  if (loan->second.can_restore()) return loan->second.stow();
  const bool has_own_cast = std::ranges::any_of(graph_.narrowed, [&](const auto& edges) {
    return values[edges.first] && &values[edges.first]->storage() == &storage;
  });
  if (has_own_cast || weight.desc().dtype() != DType::kFloat32 || !covers_storage(weight)) return;
  const std::optional<DType> exact = exact_16_bit_dtype(weight);
  if (!exact) return;
  const Desc flat = Desc::dense(DType::kFloat32, Shape{weight.desc().elements()}, Layout::plain(1));
  const TensorRef wide =
      make_ref<Tensor>(Descriptor::make(flat, &weight.device()), &storage, int64_t{0});
  TensorRef narrow;
  cast_into(context_, *wide, *exact, narrow);
  loan->second.stow(WayBack{&context_.runtime(), context_.shared_dispatcher(), narrow,
                            Window(*narrow), Window(*wide), &narrow->desc()});
}

void Stower::offer(const Tensor& view, const TensorRef& packed, bool is_converted) {
  const auto cast = exact_casts_.find(view.storage().id());
  const bool is_cast = cast != exact_casts_.end();
  // What is converted for a kernel, or narrowed by a pass, is never a result that a host may write
  // to.
  if (!is_converted && !(is_cast && size_of(view.desc().dtype()) == 2)) return;
  const auto loan = loans_.find(is_cast ? &cast->second.source->storage() : &view.storage());
  if (loan == loans_.end() || !loan->second.has_effect()) return;
  if (loan->second.can_restore()) return loan->second.stow();
  if (!covers_storage(view) || &packed->device() != &view.device() ||
      packed->desc().dtype() != view.desc().dtype() || !gives_back(context_, view, *packed)) {
    return;
  }
  WayBack way{&context_.runtime(), context_.shared_dispatcher(), packed, Window(view)};
  if (is_cast) {
    way.before_cast.emplace(*cast->second.source);
    way.after_cast = cast->second.result;
  }
  loan->second.stow(std::move(way));
}

}  // namespace opdock::core
