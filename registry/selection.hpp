// The dispatcher's answer to a call: what to run, and why. It is immutable and shared by threads.
#pragma once

#include "registry/inference.hpp"

namespace opdock::registry {

struct Selection;
using SelectionRef = std::shared_ptr<const Selection>;

// One conversion of an operand.
struct Conversion {
  enum class Kind { kReorder, kPack, kCast, kTransfer };

  Kind kind;
  DescriptorRef from;
  DescriptorRef to;
  SelectionRef selection;  // null for a transfer
};
using Route = std::vector<Conversion>;

// A kernel, or one of its offers, that was passed over.
struct Loser {
  const Kernel* kernel;
  std::optional<double> cost_ns;
  std::string why;
};

struct Selection {
  enum class How { kKernel, kDecomposition, kEmpty };

  Selection(const od_api* api, const Call& call, const Device& cpu, const od_machine& machine)
      : key(api, call), inference(api, key.call(), cpu, machine) {}

  const Operator& op() const { return *key.call().op; }

  // Work for a device may have to wait for its queue.
  bool is_brief() const { return cost_ns < kBriefNs && device->is_host(); }
  static constexpr double kBriefNs = 20e3;

  Key key;
  Inference inference;
  How how = How::kKernel;
  // The results as the caller gets them. A decomposition's may have no layout yet.
  std::vector<DescriptorRef> results;

  const Kernel* kernel = nullptr;
  const Device* device = nullptr;      // where it runs
  std::vector<DescriptorRef> outputs;  // as it writes them
  std::vector<Route> before;           // one per input, or none at all
  std::vector<Route> after;            // one per output, or none at all
  std::shared_ptr<const void> prepared;
  int64_t prepared_bytes = 0;  // what that holds, by the kernel's word
  int64_t scratch_bytes = 0;
  uint32_t flags = 0;  // the offer's
  bool is_fallback = false;
  bool is_simple = false;  // on the CPU, with no conversions and one result of known shape

  double cost_ns = 0;
  std::string reason;
  std::vector<Loser> losers;
};

}  // namespace opdock::registry
