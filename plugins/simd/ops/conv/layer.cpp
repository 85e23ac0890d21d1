#include "simd/ops/conv/layer.hpp"

namespace opdock::simd::layers {

// A block of more than a column would have padding that no column covers.
bool has_channel_vectors(const DescView& desc, int lanes) {
  if (!desc.has_layout() || desc.is_opaque()) return false;
  if (!desc.is_blocked()) return desc.stride(1) == 1 && desc.extent(1) % lanes == 0;
  const od_tile tile = desc.tiles()[0];
  return desc.tiles().size() == 1 && tile.axis == 1 &&
         (tile.size == lanes || tile.size == 2 * lanes);
}

Desc in_channel_vectors(const DescView& desc) {
  const int lanes = routines().lanes;
  return has_channel_vectors(desc, lanes)
             ? Desc(desc)
             : Desc::dense(desc, Layout::channel_blocked(desc.rank(), lanes));
}

Desc in_columns(const DescView& weight) {
  Layout packed = Layout::channels_last(weight.rank());
  packed.tiles = {{1, routines().lanes}, {0, routines().column_width()}};
  return Desc::dense(weight, packed);
}

Layer::Strides strides_of(const DescView& desc) {
  return {desc.stride(0), desc.rank() == 4 ? desc.stride(2) : 0, desc.stride(desc.rank() - 1)};
}

std::vector<int64_t> blocks_of(const DescView& desc, int lanes) {
  std::vector<int64_t> offsets;
  for (int64_t channel = 0; channel < desc.outer_extent(1) * desc.block(1); channel += lanes) {
    offsets.push_back(desc.offset(1, channel));
  }
  return offsets;
}

bool accept_layer(Query& query) {
  const Roles roles(query);
  if (roles.slope >= 0) query.decline("it has no prelu");
  return roles.slope < 0 && accept_layer(query, query.input(roles.x), query.output());
}

bool accept_layer(Query& query, const DescView& x, const DescView& y) {
  const int lanes = routines().lanes;
  if (x.dtype() != DType::kFloat32 || x.rank() > 4 || query.integer("groups") != 1) {
    query.decline("it takes float32, 1 or 2 spatial axes, and one group");
  } else if (lanes < 4) {
    query.decline("it needs vector instructions");
  } else if (std::min(x.extent(1), y.extent(1)) < lanes || x.elements() == 0) {
    query.decline("it takes at least ", lanes, " channels and filters");
  } else {
    return true;
  }
  return false;
}

Offer offer_layer(const Signature& call, const Desc& weights) {
  const Roles roles(call);
  Offer offer{.flags = OD_OFFER_REAL_TIME};
  for (int i = 0; i < call.input_count(); ++i)
    offer.inputs.emplace_back(Desc::plain(call.input(i)));
  const Desc x = in_channel_vectors(call.input(roles.x));
  const DescView y = call.output();
  offer.outputs = {in_channel_vectors(y.has_layout() ? Desc(y) : Desc::dense(y, x.layout()))};
  offer.inputs[roles.x] = x;
  offer.inputs[roles.weight] = weights;
  if (roles.residual >= 0) {
    offer.inputs[roles.residual] = offer.outputs[0];
    offer.flags |= OD_OFFER_IN_PLACE;
  }
  return offer;
}

Layer::Layer(const Signature& call)
    : roles(call),
      images(call.output().extent(0)),
      channels(call.input(roles.x).extent(1)),
      filters(call.output().extent(1)) {
  const std::vector<common::WindowAxis> window =
      common::window_of(call, call.input(roles.x), call.input(roles.weight).shape().subspan(2));
  if (window.size() == 2) down = window[0];
  across = window.back();
}

void Layer::locate(const Signature& call) {
  x = strides_of(call.input(roles.x));
  y = strides_of(call.output());
  x_blocks = blocks_of(call.input(roles.x), routines.lanes);
  y_blocks = blocks_of(call.output(), routines.lanes);
}

Epilogue Layer::epilogue(const Frame& frame, int64_t column) const {
  Epilogue epilogue{{}, roles.rectifies};
  for (int64_t block = 2 * column; block < std::min(2 * column + 2, std::ssize(y_blocks));
       ++block) {
    const int64_t first = block * routines.lanes;
    epilogue.halves[block % 2] = {
        frame.output<float>() + y_blocks[block],
        roles.residual >= 0 ? frame.input<float>(roles.residual) + y_blocks[block] : nullptr,
        roles.bias >= 0 && first < filters ? frame.input<float>(roles.bias) + first : nullptr,
        filters - first};
  }
  return epilogue;
}

}  // namespace opdock::simd::layers
