#include "cli/tune/proposals.hpp"

#include <map>

#include "cli/words.hpp"

namespace opdock::cli::tune {
namespace {

// Below this, even a kernel that took no time at all would not show in the whole model's.
constexpr double kLeastShare = 0.01;
constexpr std::array kImageLayouts{"nchw", "nhwc", "nChw8c", "nChw16c"};

// The calls of one site in a plan.
struct Calls {
  double share = 0;
  Choice now;                // of the first
  std::set<Choice> offered;  // the kernels that would take all of them
  std::set<std::string> labels{};
};

std::string kind_of(const Value& entry) { return entry["op"].string() + ' ' + kernel_words(entry); }

// The profile has a time for each kernel, which its calls share in proportion to their estimates.
std::vector<double> shares_of(const Survey& survey) {
  std::map<std::string, double> measured;
  std::map<std::string, double> estimated;
  double total = 1;
  for (const Value& entry : survey.profile.items()) {
    measured[kind_of(entry)] += entry["total_ns"].real();
    total += entry["total_ns"].real();
  }
  const auto estimate = [](const Value& record) { return record["cost_ns"].real() + 1; };
  for (const Value& record : survey.records) estimated[kind_of(record)] += estimate(record);
  std::vector<double> shares(survey.records.size());
  std::ranges::transform(survey.records, shares.begin(), [&](const Value& record) {
    return measured[kind_of(record)] / total * estimate(record) / estimated[kind_of(record)];
  });
  return shares;
}

// Only where estimates or `rules` chose: what the base policy decided stays as it is.
std::map<Site, Calls> sites_of(const Survey& survey, const std::vector<Rule>& rules,
                               const std::set<std::string>& fallbacks) {
  const std::vector<double> shares = shares_of(survey);
  std::map<Site, Calls> sites;
  std::set<Site> decided;
  for (size_t i = 0; i < shares.size(); ++i) {
    const Value& record = survey.records[i];
    if (record["backend"].string().empty() || record["inputs"].items().empty() ||
        !record["partition"].is_none()) {
      continue;
    }
    const Value& first = record["inputs"][0];
    const Site site{record["op"].string(), first["dtype"].string(), first["shape"].ints()};
    if (record["reason"].string() != "it costs least" &&
        std::ranges::find(rules, site, &Rule::site) == rules.end()) {
      decided.insert(site);
    }
    const Choice now{record["backend"].string(), record["kernel"].string()};
    std::set<Choice> offered{now};
    for (const Value& loser : record["candidates"].items()) {
      if (loser["cost_ns"].is_none() || fallbacks.contains(loser["backend"].string())) continue;
      offered.insert({loser["backend"].string(), loser["kernel"].string()});
    }
    const Choice with_layout{now.backend, now.kernel, record["outputs"][0]["layout"].string()};
    Calls& calls = sites.try_emplace(site, Calls{0, with_layout, offered}).first->second;
    calls.share += shares[i];
    calls.labels.insert(record["label"].string());
    std::erase_if(calls.offered, [&](const Choice& choice) { return !offered.contains(choice); });
  }
  std::map<Site, Calls> open;
  for (const auto& [site, calls] : sites) {
    if (!decided.contains(site))
      open.emplace(Site{site.op, site.dtype, site.shape, calls.labels}, calls);
  }
  return open;
}

// Proposes each choice for its own site, and for all of an operator's sites at once: a gain may be
// too small to measure at any one, or may need the neighbours to change their layouts too.
class Collector {
 public:
  // Sites go together only if they have the same `kin`.
  void add(const Site& site, const Calls& calls, const Choice& choice,
           const std::string& kin = "") {
    single_.push_back({choice, {site}, calls.share});
    Proposal& all = joint_.try_emplace({site.op + kin, choice}, Proposal{choice, {}}).first->second;
    all.sites.insert(site);
    all.share += calls.share;
  }

  void append_to(std::vector<Proposal>& proposals) const {
    for (const auto& entry : joint_) {
      if (entry.second.sites.size() > 1) proposals.push_back(entry.second);
    }
    proposals.insert(proposals.end(), single_.begin(), single_.end());
  }

 private:
  std::vector<Proposal> single_;
  std::map<std::pair<std::string, Choice>, Proposal> joint_;
};

}  // namespace

std::string Proposal::words() const {
  const Site& site = *sites.begin();
  return text(site.op, " of ",
              sites.size() == 1 ? shape_words(site.shape) : text(sites.size(), " shapes"), " on ",
              choice.backend, choice.kernel.empty() ? "" : "/", choice.kernel,
              choice.layout.empty() ? "" : " in ", choice.layout);
}

std::vector<Rule> Proposal::applied_to(std::vector<Rule> rules, const std::string& comment) const {
  std::erase_if(rules, [&](const Rule& rule) { return sites.contains(rule.site); });
  for (const Site& site : sites) rules.push_back({site, choice, comment});
  return rules;
}

Proposer::Proposer(const Survey& unfused, const Value& plugins) {
  for (const Value& plugin : plugins.items()) {
    if (plugin["status"].string() == "loaded" && plugin["fallback"].flag()) {
      fallbacks_.insert(plugin["name"].string());
    }
  }
  // A rule that names only a backend still lets that backend fuse the call.
  Collector collector;
  for (const auto& [site, calls] : sites_of(unfused, {}, fallbacks_)) {
    std::set<std::string> backends;
    for (const Choice& choice : calls.offered) backends.insert(choice.backend);
    if (backends.size() < 2) continue;
    for (const std::string& backend : backends) collector.add(site, calls, {backend});
  }
  collector.append_to(backends_);
}

std::vector<Proposal> Proposer::propose(const Survey& current,
                                        const std::vector<Rule>& rules) const {
  Collector collector;
  for (const auto& [site, calls] : sites_of(current, rules, fallbacks_)) {
    for (const Choice& choice : calls.offered) {
      if (choice != Choice{calls.now.backend, calls.now.kernel}) collector.add(site, calls, choice);
    }
    if (site.shape.size() != 4) continue;
    for (const char* layout : kImageLayouts) {
      if (layout == calls.now.layout) continue;
      // Few channels get a layout of their own from most kernels.
      collector.add(site, calls, {calls.now.backend, "", layout},
                    text(calls.now.kernel, site.shape[1] % 8 == 0));
    }
  }
  std::vector<Proposal> proposals = backends_;
  collector.append_to(proposals);
  std::erase_if(proposals, [](const Proposal& proposal) { return proposal.share < kLeastShare; });
  // Another layout seldom pays, since the planner has weighed those over the whole graph.
  std::ranges::stable_sort(proposals, std::greater(), [](const Proposal& proposal) {
    return proposal.share * (proposal.choice.layout.empty() ? 1 : 0.2);
  });
  return proposals;
}

std::string fingerprint(const std::vector<Value>& records) {
  std::string print;
  for (const Value& record : records) {
    print += kind_of(record);
    for (const Value& output : record["outputs"].items()) print += operand_words(output);
    for (const Value& step : record["conversions"].items()) {
      print += step["to"].string() + step["backend"].string();
    }
  }
  return print;
}

}  // namespace opdock::cli::tune
