#include "registry/selector.hpp"

#include "registry/candidate.hpp"
#include "registry/limits.hpp"
#include "registry/route.hpp"

namespace opdock::registry {
namespace {

// How many runs share the cost of preparing a kernel for fixed sizes. It is a constant, because a
// choice that followed from earlier calls would give other bits after a restart.
constexpr int64_t kRunsOfFixedSizes = 100;

class Selector {
 public:
  Selector(Dispatcher& dispatcher, Selection& selection, const Selection* precedent = nullptr)
      : dispatcher_(dispatcher),
        precedent_(precedent),
        policy_(dispatcher.policy()),
        selection_(selection),
        call_(selection.key.call()),
        op_(selection.op()),
        home_(selection.inference.device()),
        signature_(op_, selection.inference.attributes(), dispatcher.machine()) {
    take_results();
  }

  void run() {
    if (settle_if_empty()) return;
    if (!selection_.inference.must_decompose()) {
      if (under_some_rule([&] { return choose_on(home_); })) return;
    }
    if (rule_ == nullptr && selection_.inference.may_decompose()) {
      selection_.how = Selection::How::kDecomposition;
      return;
    }
    if (!home_->is_host() && call_.origin == Origin::kCaller && choose_on(home_->cpu)) return;
    give_up();
  }

  // False unless the precedent's kernel takes the call, with its weights as they are packed.
  bool follow_precedent() {
    if (settle_if_empty()) return true;
    if (selection_.inference.must_decompose()) return false;
    counts_preparing_ = false;
    std::vector<Candidate> candidates;
    under_some_rule([&] {
      ask(*precedent_->kernel, precedent_->device, candidates);
      return !candidates.empty();
    });
    std::erase_if(candidates, [&](const Candidate& candidate) { return repacks(candidate); });
    const auto winner = std::ranges::min_element(candidates, {}, &Candidate::cost_ns);
    if (winner == candidates.end() || !complete(*winner)) return false;
    adopt(*winner, precedent_->device);
    selection_.reason = "the plan has it, from another size";
    return true;
  }

  std::vector<Option> options() {
    if (settle_if_empty()) return {{selection_.results}};
    if (selection_.inference.must_decompose()) return {};
    std::vector<Candidate> candidates;
    under_some_rule([&] { return !(candidates = candidates_on(home_)).empty(); });
    std::vector<Option> options;
    for (const Candidate& candidate : candidates) {
      if (!options.empty() && candidate.standing != options[0].standing) break;
      options.push_back({{},
                         candidate.cost_ns,
                         candidate.offer.cost_ns,
                         candidate.standing,
                         candidate.kernel->plugin->name,
                         candidate.offer.flags,
                         rule_});
      for (size_t i = 0; i < selection_.results.size(); ++i) {
        options.back().results.push_back(fitting().delivered(i, candidate.offer.outputs[i]));
      }
    }
    return options;
  }

 private:
  void take_results() {
    for (const auto& result : selection_.inference.results())
      selection_.results.push_back(result.desc);
    if (call_.outputs.empty()) return;
    if (call_.outputs.size() != selection_.results.size()) {
      fail(OD_INVALID_ARGUMENT, op_.name, ": gives ", selection_.results.size(), " results, not ",
           call_.outputs.size());
    }
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      check_output(op_.name, i, *call_.outputs[i], *selection_.results[i]);
      selection_.results[i] = call_.outputs[i];
    }
  }

  // An empty result needs no kernel. It keeps the layout of the first input, as a kernel's would.
  bool settle_if_empty() {
    const auto is_empty = [](const DescriptorRef& result) { return result->is_empty(); };
    if (op_.has_flag(OD_OP_EFFECTS) || !std::ranges::all_of(selection_.results, is_empty))
      return false;
    selection_.how = Selection::How::kEmpty;
    for (DescriptorRef& result : selection_.results) {
      if (!result->has_layout() && !call_.inputs.empty() &&
          call_.inputs[0]->rank() == result->rank()) {
        result = Descriptor::make(Desc::dense(*result, call_.inputs[0]->layout()), home_);
      }
      result = settled(result);
    }
    return true;
  }

  bool converts_opaque() const {
    const auto opaque = [](const Descriptor* desc) { return desc->is_opaque(); };
    return call_.origin != Origin::kCaller && (std::ranges::any_of(call_.inputs, opaque) ||
                                               std::ranges::any_of(call_.outputs, opaque));
  }

  Rules matching_rules() const {
    if (policy_.rules.empty() || op_.is_partition || call_.origin == Origin::kReadout ||
        (selection_.inference.may_decompose() && dispatcher_.catalog().kernels(op_.name).empty()) ||
        converts_opaque()) {
      return {};
    }
    Rules matching;
    for (const Rule* rule : dispatcher_.rules_for(op_.name, call_.scope)) {
      const bool is_named = std::ranges::count(rule->ops, op_.name) > 0;
      if ((is_named || call_.origin == Origin::kCaller) &&
          rule->matches(call_.inputs.empty() ? nullptr : call_.inputs[0])) {
        matching.push_back(rule);
      }
    }
    return matching;
  }

  // Makes the attempt under the first rule that matches. If that is optional and the attempt fails,
  // it goes on to the next, and at last to none.
  template <class Attempt>
  bool under_some_rule(const Attempt& attempt) {
    for (const Rule* rule : matching_rules()) {
      rule_ = rule;
      if (!rule->is_optional) {
        if (dispatcher_.catalog().find_plugin(rule->backend) != nullptr) return attempt();
        fail(OD_NOT_FOUND, op_.name, ": the rule at ", rule->where, " needs the backend \"",
             rule->backend, "\", which ", dispatcher_.catalog().why_absent(rule->backend));
      }
      const size_t earlier_losers = selection_.losers.size();
      if (fitting().can_follow_rule() && attempt()) return true;
      selection_.losers.resize(earlier_losers);
      passed_over_ +=
          text("; ", rule->backend, " does not take it under the optional rule at ", rule->where);
    }
    rule_ = nullptr;
    return attempt();
  }

  // The preferred backends come first, each with a standing of its own.
  size_t usual_standing() const { return policy_.prefer.size(); }
  size_t fallback_standing() const { return usual_standing() + 1; }
  size_t loose_standing() const { return usual_standing() + 2; }

  size_t standing_of(const Kernel& kernel) const {
    if (rule_ != nullptr) return 0;
    const Plugin& plugin = *kernel.plugin;
    const size_t rank = std::ranges::find(policy_.prefer, plugin.name) - policy_.prefer.begin();
    return rank < usual_standing()       ? rank
           : plugin.has_loose_numerics() ? loose_standing()
           : plugin.is_fallback()        ? fallback_standing()
                                         : usual_standing();
  }

  int64_t expected_runs(const Kernel& kernel) const {
    if (rule_ != nullptr || standing_of(kernel) < usual_standing() || !counts_preparing_) return 0;
    return call_.sizes_vary ? 1 : kRunsOfFixedSizes;
  }

  bool is_fallback(const Candidate& candidate, const Device* device) const {
    return rule_ == nullptr && call_.origin != Origin::kReadout &&
           (candidate.standing == fallback_standing() || device != home_);
  }

  Fitting fitting() const { return {selection_, rule_}; }

  // Why the policy does not allow it; empty if it does.
  std::string objection(const Candidate& candidate, const Device* device) const {
    if (call_.origin != Origin::kCaller && candidate.converts()) {
      return "a conversion must take its operands as they are";
    }
    if (is_fallback(candidate, device) && policy_.fallback == Permission::kError) {
      return text(device != home_ ? "it is off the device" : "it is a fallback",
                  ", and the policy has fallback = \"error\"");
    }
    const Conversion* reorder = candidate.first_reorder();
    if (reorder != nullptr && policy_.reorder == Permission::kError) {
      return text("it needs ", describe_reorder(*reorder),
                  ", and the policy has reorder = \"error\"");
    }
    if (fitting().breaks_rule(candidate.offer)) {
      return text("it takes ", candidate.offer.inputs[0]->tag(), ", not ", rule_->use_layout);
    }
    return "";
  }

  void ask(const Kernel& kernel, const Device* device, std::vector<Candidate>& candidates) {
    const auto lose = [&](std::optional<double> cost_ns, std::string why) {
      selection_.losers.push_back({&kernel, cost_ns, std::move(why)});
    };
    if (rule_ != nullptr && (rule_->backend != kernel.plugin->name ||
                             (!rule_->kernel.empty() && rule_->kernel != kernel.name))) {
      return lose({}, text("the rule at ", rule_->where, " names another"));
    }
    const bool is_named = rule_ != nullptr && !rule_->kernel.empty();
    if (const Mention* pattern = policy_.avoids(kernel.plugin->name, kernel.name);
        pattern != nullptr && !is_named && call_.origin != Origin::kReadout && !converts_opaque()) {
      return lose({}, text("the policy avoids it, at ", pattern->where));
    }
    if (kernel.schema_version < selection_.inference.schema_version()) {
      return lose(
          {}, text("it knows version ", kernel.schema_version,
                   " of the schema, and the call needs ", selection_.inference.schema_version()));
    }
    const DescriptorList inputs = fitting().inputs_for(*kernel.plugin, device);
    const DescriptorList outputs = fitting().outputs_for(*kernel.plugin, device);
    signature_.expect_runs(expected_runs(kernel));
    Answer answer(dispatcher_.api(), kernel, signature_, inputs, outputs);
    if (answer.offers.empty()) return lose({}, "it declined: " + answer.reason);
    for (KernelOffer& offer : answer.offers) {
      Candidate candidate{&kernel, std::move(offer), standing_of(kernel)};
      fitting().connect(candidate, dispatcher_.machine());
      if (std::string why = objection(candidate, device); !why.empty()) {
        lose(candidate.cost_ns, std::move(why));
      } else {
        candidates.push_back(std::move(candidate));
      }
    }
  }

  void keep_real_time(std::vector<Candidate>& candidates) const {
    const auto is_unsafe = [](const Candidate& candidate) {
      return (candidate.offer.flags & OD_OFFER_REAL_TIME) == 0;
    };
    if (!std::ranges::all_of(candidates, is_unsafe) ||
        (rule_ == nullptr && selection_.inference.may_decompose())) {
      std::erase_if(candidates, is_unsafe);
    }
  }

  // The best first.
  std::vector<Candidate> candidates_on(const Device* device) {
    std::vector<Candidate> candidates;
    const size_t earlier_losers = selection_.losers.size();
    for (const Kernel* kernel : dispatcher_.catalog().kernels(op_.name)) {
      if (std::string_view(kernel->space) == device->space) ask(*kernel, device, candidates);
    }
    if (dispatcher_.wants_real_time()) keep_real_time(candidates);
    std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
      return std::tie(candidate.standing, candidate.cost_ns, candidate.kernel->plugin->name);
    });
    // A kernel may have declined only because it would run just once. Any is better than a
    // fallback.
    if (call_.sizes_vary && counts_preparing_ && !candidates.empty() &&
        candidates[0].standing > usual_standing()) {
      counts_preparing_ = false;
      selection_.losers.resize(earlier_losers);
      return candidates_on(device);
    }
    return candidates;
  }

  bool choose_on(const Device* device) {
    std::vector<Candidate> candidates = candidates_on(device);
    const auto winner = std::ranges::find_if(candidates, [&](Candidate& c) { return complete(c); });
    if (winner == candidates.end()) return false;
    for (auto loser = winner + 1; loser != candidates.end(); ++loser) {
      selection_.losers.push_back({loser->kernel, loser->cost_ns, why_behind(*loser, *winner)});
    }
    adopt(*winner, device);
    return true;
  }

  bool repacks(const Candidate& candidate) const {
    for (size_t i = 0; i < call_.inputs.size(); ++i) {
      if (!op_.is_weight(i) || (call_.constant_weights >> i & 1U) == 0) continue;
      const bool is_packed = !precedent_->before.empty() && !precedent_->before[i].empty();
      const Descriptor& held = is_packed ? *precedent_->before[i].back().to : *call_.inputs[i];
      if (!candidate.offer.inputs[i]->equals(held)) return true;
    }
    return false;
  }

  bool complete(Candidate& candidate) {
    try {
      for (Route& route : candidate.before) complete_route(route, dispatcher_, call_.sizes_vary);
      for (Route& route : candidate.after) complete_route(route, dispatcher_, call_.sizes_vary);
      return true;
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED) throw;
      selection_.losers.push_back({candidate.kernel, candidate.cost_ns,
                                   text("its operands cannot be converted (", error.what(), ')')});
      return false;
    }
  }

  std::string why_behind(const Candidate& loser, const Candidate& winner) const {
    if (loser.standing > usual_standing() && loser.standing != winner.standing) {
      return loser.standing == fallback_standing()
                 ? "it is only a fallback"
                 : "its numerics are loose, and the policy does not name it";
    }
    if (loser.standing != winner.standing)
      return "the policy prefers " + winner.kernel->plugin->name;
    const Conversion* reorder = loser.first_reorder();
    return text(
        loser.kernel == winner.kernel ? "this other offer" : "it",
        loser.cost_ns == winner.cost_ns ? " costs the same, and comes later" : " costs more",
        reorder != nullptr ? ", with " + describe_reorder(*reorder) : "");
  }

  void adopt(Candidate& winner, const Device* device) {
    const Kernel& kernel = *winner.kernel;
    prepare(kernel, winner.offer);
    selection_.kernel = &kernel;
    selection_.device = device;
    selection_.flags = winner.offer.flags;
    selection_.cost_ns = winner.cost_ns;
    selection_.is_fallback = is_fallback(winner, device);
    selection_.reason = rule_ != nullptr  ? "the rule at " + rule_->where
                        : device != home_ ? text("nothing on ", home_->name, " takes it")
                        : winner.standing > usual_standing() ? "no other backend takes it"
                        : winner.standing < usual_standing() ? "the policy prefers it"
                                                             : "it costs least";
    warn_about(winner);
    selection_.reason += passed_over_;
    for (size_t i = 0; i < selection_.results.size(); ++i) {
      selection_.results[i] = fitting().delivered(i, winner.offer.outputs[i]);
    }
    selection_.is_simple = home_->is_host() && !winner.converts() &&
                           selection_.results.size() == 1 && !selection_.results[0]->is_dynamic();
    selection_.outputs = std::move(winner.offer.outputs);
    selection_.before = std::move(winner.before);
    selection_.after = std::move(winner.after);
  }

  void prepare(const Kernel& kernel, const KernelOffer& offer) {
    void* prepared = kernel.state;
    if (kernel.prepare != nullptr) {
      const od_signature* signature = signature_.with(offer.inputs, offer.outputs, offer.variant);
      int64_t* scratch_bytes = &selection_.scratch_bytes;
      if (od_error* error =
              precedent_ != nullptr && kernel.rebind != nullptr
                  ? kernel.rebind(precedent_->prepared.get(), signature, &prepared, scratch_bytes)
                  : kernel.prepare(kernel.state, signature, &prepared, scratch_bytes)) {
        fail_in_prepare(kernel, error);
      }
    }
    const auto destroy = kernel.prepare != nullptr ? kernel.destroy : nullptr;
    selection_.prepared = std::shared_ptr<void>(prepared, [destroy](void* object) {
      if (destroy != nullptr) destroy(object);
    });
    if (kernel.prepared_bytes != nullptr) {
      selection_.prepared_bytes =
          std::clamp<int64_t>(kernel.prepared_bytes(prepared), 0, kMaxCachedSelectionBytes);
    }
  }

  // Never OD_UNSUPPORTED, which callers take for a call that was declined, and go around.
  [[noreturn]] void fail_in_prepare(const Kernel& kernel, od_error* error) const {
    const od_api* api = dispatcher_.api();
    const std::unique_ptr<od_error, void (*)(od_error*)> owner(error, api->error_release);
    const od_code code = api->error_code(error);
    fail(code == OD_UNSUPPORTED ? OD_FAILED : code, op_.name, ": preparing ", full_name(kernel),
         ": ", api->error_message(error));
  }

  void warn_about(const Candidate& winner) {
    if (selection_.is_fallback && policy_.fallback == Permission::kWarn) {
      dispatcher_.warn_once(text("fallback ", op_.name),
                            text(op_.name, operands(), " falls back to ", full_name(*winner.kernel),
                                 ": ", selection_.reason, dispatcher_.catalog().skipped_plugins()));
    }
    const Conversion* reorder = winner.first_reorder();
    if (reorder != nullptr && policy_.reorder == Permission::kWarn) {
      dispatcher_.warn_once(
          text("reorder ", op_.name),
          text(op_.name, ": ", full_name(*winner.kernel), " needs ", describe_reorder(*reorder)));
    }
  }

  std::string operands() const {
    std::string list;
    for (size_t i = 0; i < std::min<size_t>(call_.inputs.size(), 4); ++i) {
      list += (i == 0 ? " of " : ", ") + call_.inputs[i]->summary();
    }
    return list + (call_.inputs.size() > 4 ? ", ..." : "");
  }

  [[noreturn]] void give_up() const {
    std::string message = text(op_.name, ": no kernel can run the call", operands());
    if (rule_ != nullptr) {
      message += text(" under the rule at ", rule_->where, ", which names ", rule_->backend,
                      rule_->kernel.empty() ? "" : "/", rule_->kernel);
    }
    if (selection_.losers.empty()) message += "; no loaded plugin has one for it";
    message += dispatcher_.catalog().skipped_plugins();
    for (const Loser& loser : selection_.losers) {
      message += text("\n  ", full_name(*loser.kernel), ": ", loser.why);
    }
    throw Error(OD_UNSUPPORTED, message);
  }

  Dispatcher& dispatcher_;
  const Selection* precedent_;
  const Policy& policy_;
  Selection& selection_;
  const Call& call_;
  const Operator& op_;
  const Device* home_;
  LentSignature signature_;
  const Rule* rule_ = nullptr;
  std::string passed_over_;  // the optional rules, for the reason
  bool counts_preparing_ = true;
};

}  // namespace

SelectionRef make_selection(Dispatcher& dispatcher, const Call& call) {
  auto selection = std::make_shared<Selection>(dispatcher.api(), call, dispatcher.catalog().cpu(),
                                               dispatcher.machine());
  Selector(dispatcher, *selection).run();
  return selection;
}

SelectionRef reselect(Dispatcher& dispatcher, const Call& call, const Selection& precedent) {
  if (precedent.how != Selection::How::kKernel) return nullptr;
  auto selection = std::make_shared<Selection>(dispatcher.api(), call, dispatcher.catalog().cpu(),
                                               dispatcher.machine());
  return Selector(dispatcher, *selection, &precedent).follow_precedent() ? selection : nullptr;
}

std::vector<Option> list_options(Dispatcher& dispatcher, const Call& call) {
  Selection scratch(dispatcher.api(), call, dispatcher.catalog().cpu(), dispatcher.machine());
  return Selector(dispatcher, scratch).options();
}

}  // namespace opdock::registry
