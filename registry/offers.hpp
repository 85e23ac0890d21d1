// Asking one kernel what it can do.
#pragma once

#include "registry/inference.hpp"

struct od_query {};

namespace opdock::registry {

using DescriptorList = std::vector<DescriptorRef>;

// With every default filled in.
struct KernelOffer {
  double cost_ns;  // with its share of preparing
  uint32_t flags;
  int64_t variant;
  DescriptorList inputs;
  DescriptorList outputs;
};

class Answer : public od_query, public Collector {
 public:
  // Throws if the kernel fails, or makes a malformed offer.
  Answer(const od_api* api, const Kernel& kernel, LentSignature& signature,
         const DescriptorList& inputs, const DescriptorList& outputs);

  void add_offer(const od_offer* foreign);
  void decline(const char* why) { reason += (reason.empty() ? "" : "; ") + or_empty(why); }

  std::vector<KernelOffer> offers;
  std::string reason;

 private:
  DescriptorList layouts(const od_desc* const* offered, const DescriptorList& asked) const;

  const Kernel& kernel_;
  const DescriptorList& inputs_;
  const DescriptorList& outputs_;
  int64_t expected_runs_;
};

// "backend/kernel"
std::string full_name(const Kernel& kernel);

// `desc` itself if it has a layout or is dynamic; otherwise plain.
DescriptorRef settled(const DescriptorRef& desc);

}  // namespace opdock::registry
