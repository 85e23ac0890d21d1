// Convolution and pooling.
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

constexpr int kLeadingAxes = 2;  // batch and channels

// Where one tap of a window falls.
struct Tap {
  int64_t offset = 0;  // along the spatial axes; only of use if it is in the input
  bool in_input = true;
  bool in_padded_input = true;  // false where ceil_mode reaches beyond the padding
};

class Window {
 public:
  Window(const Signature& call, Ints size)
      : size_(size.begin(), size.end()),
        stride_(list(call, "stride")),
        dilation_(list(call, "dilation")),
        padding_(list(call, "padding")) {}

  // Calls visit(index, taps) for each sample and position of `out`. The index's channel is 0.
  template <class Visit>
  void slide(const Operand& x, const Operand& out, const Visit& visit) const {
    Shape shape(out.shape().begin(), out.shape().end());
    shape[1] = 1;
    for_each_index(shape, [&](const Index& index) { visit(index, taps(x, index)); });
  }

 private:
  std::vector<Tap> taps(const Operand& x, const Index& output) const {
    std::vector<Tap> found;
    for_each_index(size_, [&](const Index& within) {
      Tap& tap = found.emplace_back();
      for (size_t i = 0; i < size_.size(); ++i) {
        const int64_t axis = kLeadingAxes + i;
        const int64_t position = output[axis] * stride_[i] + within[i] * dilation_[i] - padding_[i];
        if (position < 0 || position >= x.extent(axis)) tap.in_input = false;
        if (position >= x.extent(axis) + padding_[size_.size() + i]) tap.in_padded_input = false;
        if (tap.in_input) tap.offset += x.offset(axis, position);
      }
    });
    return found;
  }

  Shape size_;
  Shape stride_;
  Shape dilation_;
  Shape padding_;
};

// Calls give(index, sum) for each element of `out`. The padding counts as `x_zero`.
template <class Give>
void correlate(const Window& window, int64_t groups, const Operand& x, double x_zero,
               const std::vector<double>& weights, const Operand& out, const Give& give) {
  const int64_t channels = x.extent(1) / groups;
  const int64_t filters = out.extent(1) / groups;
  std::vector<double> patch;  // what one group's filters see, in the order of their weights
  window.slide(x, out, [&](Index index, const std::vector<Tap>& taps) {
    for (int64_t group = 0; group < groups; ++group) {
      patch.clear();
      for (int64_t channel = group * channels; channel < (group + 1) * channels; ++channel) {
        const int64_t plane = x.offset(0, index[0]) + x.offset(1, channel);
        for (const Tap& tap : taps) {
          patch.push_back(tap.in_input ? x.get<double>(plane + tap.offset) - x_zero : 0);
        }
      }
      for (index[1] = group * filters; index[1] < (group + 1) * filters; ++index[1]) {
        give(index, std::transform_reduce(patch.begin(), patch.end(),
                                          weights.begin() + index[1] * std::ssize(patch), 0.0));
      }
    }
  });
}

double of_filter(const Operand& values, int64_t filter) {
  return values.get<double>(values.offset(0, filter));
}

Loop conv(const Signature& call) {
  const Window window(call, call.input(1).shape().subspan(kLeadingAxes));
  return [window, groups = call.integer("groups")](Inputs in, const Operand& out) {
    std::vector<double> weights;
    for_each_index(in[1].shape(), [&](Ints index) { weights.push_back(in[1].get<double>(index)); });
    correlate(window, groups, in[0], 0, weights, out, [&](Ints index, double sum) {
      out.set(index, in.size() > 2 ? sum + of_filter(in[2], index[1]) : sum);
    });
  };
}

Loop quantized_conv(const Signature& call) {
  if (call.input_count() == 2) return conv(call);
  const Window window(call, call.input(1).shape().subspan(kLeadingAxes));
  return [window, groups = call.integer("groups"), is_scaled = call.flag("scaled")](
             Inputs in, const Operand& out) {
    std::vector<double> weights;
    for_each_index(in[1].shape(), [&](Ints index) {
      weights.push_back(in[1].get<double>(index) - of_filter(in[3], index[0]));
    });
    correlate(window, groups, in[0], in[5].get<double>(int64_t{0}), weights, out,
              [&](Ints index, double sum) {
                const double scale = in[4].get<double>(int64_t{0}) * of_filter(in[2], index[1]);
                out.set(index, is_scaled ? sum * scale : sum);
              });
  };
}

Loop conv_transpose(const Signature& call) {
  return [stride = list(call, "stride"), dilation = list(call, "dilation"),
          padding = list(call, "padding"),
          groups = call.integer("groups")](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    const Operand& weight = in[1];
    const int64_t channels = x.extent(1) / groups;
    const int64_t filters = weight.extent(1);
    for_each_index(out.shape(), [&](const Index& index) {
      double sum = in.size() > 2 ? in[2].get<double>(in[2].offset(0, index[1])) : 0;
      const int64_t first_channel = index[1] / filters * channels;
      for_each_index(weight.shape().subspan(kLeadingAxes), [&](const Index& tap) {
        int64_t from = x.offset(0, index[0]);
        int64_t by = weight.offset(1, index[1] % filters);
        for (size_t i = 0, axis = kLeadingAxes; i < tap.size(); ++i, ++axis) {
          // Where the window starts whose tap this would be, if there is one.
          const int64_t start = index[axis] + padding[i] - tap[i] * dilation[i];
          if (start < 0 || start % stride[i] != 0 || start / stride[i] >= x.extent(axis)) return;
          from += x.offset(axis, start / stride[i]);
          by += weight.offset(axis, tap[i]);
        }
        for (int64_t channel = first_channel; channel < first_channel + channels; ++channel) {
          sum += x.get<double>(from + x.offset(1, channel)) *
                 weight.get<double>(by + weight.offset(0, channel));
        }
      });
      out.set(index, sum);
    });
  };
}

// `combine` gets the values under a window, and how many of its taps lie in the padded input.
Loop pool(const Signature& call,
          const std::function<double(const std::vector<double>&, int64_t)>& combine) {
  return [window = Window(call, call.ints("window")), combine](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    std::vector<double> values;
    window.slide(x, out, [&](Index index, const std::vector<Tap>& taps) {
      const int64_t padded_count = std::ranges::count_if(taps, &Tap::in_padded_input);
      for (index[1] = 0; index[1] < out.extent(1); ++index[1]) {
        const int64_t plane = x.offset(0, index[0]) + x.offset(1, index[1]);
        values.clear();
        for (const Tap& tap : taps) {
          if (tap.in_input) values.push_back(x.get<double>(plane + tap.offset));
        }
        out.set(index, combine(values, padded_count));
      }
    });
  };
}

Loop max_pool(const Signature& call) {
  return pool(call, [](const std::vector<double>& values, int64_t /*padded_count*/) {
    double greatest = -std::numeric_limits<double>::infinity();
    for (const double value : values) {
      if (value > greatest || std::isnan(value)) greatest = value;
    }
    return greatest;
  });
}

Loop avg_pool(const Signature& call) {
  const bool count_padding = call.flag("count_padding");
  return pool(call, [count_padding](const std::vector<double>& values, int64_t padded_count) {
    const int64_t divisor = count_padding ? padded_count : std::ssize(values);
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(divisor);
  });
}

}  // namespace

void add_windows(Registrar& registrar) {
  add_kernel(registrar, "conv", {}, conv);
  add_kernel(registrar, "quantized_conv", {}, quantized_conv);
  add_kernel(registrar, "conv_transpose", {}, conv_transpose);
  add_kernel(registrar, "max_pool", {}, max_pool);
  add_kernel(registrar, "avg_pool", {}, avg_pool);
}

}  // namespace opdock::reference
