#include "registry/offers.hpp"

namespace opdock::registry {

Answer::Answer(const od_api* api, const Kernel& kernel, LentSignature& signature,
               const DescriptorList& inputs, const DescriptorList& outputs)
    : kernel_(kernel),
      inputs_(inputs),
      outputs_(outputs),
      expected_runs_(signature.expected_runs()) {
  try {
    check(api, kernel.query(kernel.state, signature.with(inputs, outputs), this));
    throw_mistake();
  } catch (const Error& error) {
    // Never OD_UNSUPPORTED, which would lead on to the next candidate.
    fail(error.code() == OD_UNSUPPORTED ? OD_FAILED : error.code(), kernel.op, ": the query of ",
         full_name(kernel), " failed: ", error.what());
  }
  if (reason.empty()) reason = "it gave no reason";
}

void Answer::add_offer(const od_offer* foreign) {
  const od_offer offer = read_sized(foreign, "the offer");
  check_flags(
      offer.flags,
      OD_OFFER_REAL_TIME | OD_OFFER_IN_PLACE | OD_OFFER_ALL_IN_PLACE | OD_OFFER_MAKES_OBJECT,
      "the offer");
  if (!(offer.cost_ns >= 0 && offer.prepare_ns >= 0)) {
    fail(OD_FAILED, "the offer's cost is negative or NaN");
  }
  const double share_ns =
      expected_runs_ > 0 ? offer.prepare_ns / static_cast<double>(expected_runs_) : 0;
  KernelOffer own{offer.cost_ns + share_ns, offer.flags, offer.variant,
                  layouts(offer.inputs, inputs_), layouts(offer.outputs, outputs_)};
  if ((offer.flags & OD_OFFER_MAKES_OBJECT) != 0 &&
      (kernel_.op != std::string_view("copy") || !own.outputs[0]->is_opaque() ||
       !own.outputs[0]->device()->is_host() ||
       own.outputs[0]->span_bytes() < int64_t{sizeof(od_object)})) {
    fail(OD_FAILED, "OD_OFFER_MAKES_OBJECT is for a copy on the CPU into an opaque layout of at ",
         "least ", sizeof(od_object), " bytes");
  }
  offers.push_back(std::move(own));
}

DescriptorList Answer::layouts(const od_desc* const* offered, const DescriptorList& asked) const {
  DescriptorList result;
  result.reserve(asked.size());
  for (size_t i = 0; i < asked.size(); ++i) {
    if (offered == nullptr || offered[i] == nullptr) {
      result.push_back(settled(asked[i]));
      continue;
    }
    const DescriptorRef desc = settled(make_ref<const Descriptor>(offered[i], asked[i]->device()));
    if (desc->equals(*asked[i])) {
      result.push_back(asked[i]);
      continue;
    }
    if (desc->dtype() != asked[i]->dtype() ||
        !std::ranges::equal(desc->shape(), asked[i]->shape())) {
      fail(OD_FAILED, "it offered ", desc->summary(), " for ", asked[i]->summary());
    }
    if (desc->may_repeat() || (desc->is_opaque() && !kernel_.plugin->owns_layout(desc->opaque()))) {
      fail(OD_FAILED,
           "it offered a layout that overlaps itself, or an opaque one that is not named \"",
           kernel_.plugin->name, ".*\"");
    }
    result.push_back(desc);
  }
  return result;
}

std::string full_name(const Kernel& kernel) { return text(kernel.plugin->name, '/', kernel.name); }

DescriptorRef settled(const DescriptorRef& desc) {
  if (desc->has_layout() || desc->is_dynamic()) return desc;
  return Descriptor::make(Desc::plain(*desc), desc->device());
}

}  // namespace opdock::registry
