#include "cli/tune/search.hpp"

#include <chrono>

#include "cli/tune/progress.hpp"
#include "cli/tune/race.hpp"
#include "cli/words.hpp"

namespace opdock::cli::tune {
namespace {

using Clock = std::chrono::steady_clock;

Survey survey(Contender& contender, const std::string& policy) {
  std::vector<Value> records = contender.plan(policy);
  return {std::move(records), contender.profile()};
}

class Search {
 public:
  Search(const Arguments& arguments, const BasePolicy& base, const Value& plugins)
      : budget_(arguments.budget),
        base_(base),
        first_(arguments, base.text_with({})),
        second_(arguments, base.text_with({})),
        current_(survey(first_, base.text_with({}))),
        expected_(first_.outputs()),
        proposer_(survey(second_, base.text_without_fusion()), plugins),
        plans_{fingerprint(current_.records)} {}

  Findings run() {
    findings_.inputs = holder_->describe_inputs();
    // What is kept changes the plan, and so what there is to try.
    for (bool has_changed = true; has_changed;) {
      std::vector<Proposal> proposals = proposer_.propose(current_, findings_.rules);
      std::erase_if(proposals, [&](const Proposal& p) { return tried_.contains(key_of(p)); });
      has_changed = false;
      findings_.untried = proposals.size();
      for (const Proposal& proposal : proposals) {
        if (has_changed || seconds() >= budget_) break;
        const double done =
            static_cast<double>(tried_.size()) / (tried_.size() + findings_.untried);
        progress_.show(std::max(done, seconds() / budget_), tried_.size(), kept_);
        tried_.insert(key_of(proposal));
        --findings_.untried;
        has_changed = attempt(proposal);
      }
    }
    confirm();
    return std::move(findings_);
  }

 private:
  using Key = std::pair<Choice, std::set<Site>>;
  static Key key_of(const Proposal& proposal) { return {proposal.choice, proposal.sites}; }

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  Result race_once() const {
    return race([&] { return holder_->take_turn(); }, [&] { return challenger_->take_turn(); });
  }

  // Whether it is kept.
  bool attempt(const Proposal& proposal) {
    const auto note = [&](const char* outcome, const std::string& detail = "") {
      findings_.trials.push_back(Value::map(
          {named("choice", proposal.words()), named("outcome", outcome), named("detail", detail)}));
      return outcome == std::string_view("kept");
    };
    const std::string policy = base_.text_with(proposal.applied_to(findings_.rules));
    try {
      if (!plans_.insert(fingerprint(challenger_->plan(policy))).second) return note("same plan");
      if (!agree(challenger_->outputs(), expected_)) return note("different results");
    } catch (const Error& error) {
      return note("refused", error.what());
    }
    Result result = race_once();
    if (!result.is_faster) return note("not faster", times_of(result));

    // One contender may be quicker under any policy, by where its memory lies. So they trade.
    std::swap(holder_, challenger_);
    holder_->plan(base_.text_with(findings_.rules));
    Survey next = survey(*challenger_, policy);
    result = race_once();
    if (!result.is_faster) return note("not faster", times_of(result));

    std::swap(holder_, challenger_);
    current_ = std::move(next);
    findings_.rules =
        proposal.applied_to(findings_.rules, text(proposal.words(), ": ", times_of(result)));
    ++kept_;
    return note("kept", times_of(result));
  }

  static std::string times_of(const Result& result) {
    return text("the model took ", time_words(result.challenger_ns), ", against ",
                time_words(result.holder_ns));
  }

  // The rules must also win together, in a fresh race against the base policy.
  void confirm() {
    progress_.show(1, tried_.size(), kept_);
    holder_->plan(base_.text_with({}));
    challenger_->plan(base_.text_with(findings_.rules));
    const Result result = race_once();
    if (!result.is_faster) findings_.rules.clear();
    findings_.before_ns = result.holder_ns;
    findings_.after_ns = findings_.rules.empty() ? result.holder_ns : result.challenger_ns;
  }

  Clock::time_point start_ = Clock::now();
  double budget_;
  const BasePolicy& base_;
  Contender first_;
  Contender second_;
  Contender* holder_ = &first_;  // runs the rules that are kept so far
  Contender* challenger_ = &second_;
  Survey current_;
  std::vector<Output> expected_;
  Proposer proposer_;
  std::set<std::string> plans_;
  std::set<Key> tried_;
  size_t kept_ = 0;
  Findings findings_;
  Progress progress_;
};

}  // namespace

Findings search(const Arguments& arguments, const BasePolicy& base, const Value& plugins) {
  return Search(arguments, base, plugins).run();
}

}  // namespace opdock::cli::tune
