#include "onnx/export/open_axes.hpp"

#include "onnx/export/survey.hpp"

namespace opdock::onnx::writer {
namespace {

// Each costs some hundred traces.
constexpr size_t kMostOpenAxes = 16;

using Places = std::vector<std::pair<size_t, size_t>>;

// Exporters name the length of a mask "past + sequence".
std::vector<std::string> terms_of(std::string_view name) {
  std::vector<std::string> terms;
  for (size_t end = 0; (end = name.find(" + ")) != std::string_view::npos;
       name.remove_prefix(end + 3)) {
    terms.emplace_back(name.substr(0, end));
  }
  terms.emplace_back(name);
  return terms;
}

// The axes of the inputs, in order, each with those that it may have to change with.
class Candidates {
 public:
  Candidates(const Draft& draft, const std::vector<Port>& declared) : inputs_(draft.inputs) {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const Port port = declared.empty() ? Port() : declared[input];
      if (!port.axes.empty()) inputs_[input].axes = port.axes;
      for (size_t axis = 0; axis < inputs_[input].shape.size(); ++axis) {
        if (port.shape && (*port.shape)[axis] != OD_UNKNOWN) continue;
        const std::vector<std::string> terms = terms_of(inputs_[input].axes[axis]);
        if (terms.size() > 1) {
          sums.push_back({input, axis, terms});
        } else {
          left_.emplace_back(input, axis);
        }
      }
    }
  }

  bool empty() const { return left_.empty(); }
  const std::string& declared_name(size_t input, size_t axis) const {
    return inputs_[input].axes[axis];
  }
  bool is_batch_next() const {
    const auto has_axes = [](const DraftPort& input) { return !input.shape.empty(); };
    const auto first =
        static_cast<size_t>(std::ranges::find_if(inputs_, has_axes) - inputs_.begin());
    return left_[0] == Places::value_type(first, 0) && extent(left_[0]) > 0;
  }

  // The ways to open the next axis, in the order to try them.
  std::vector<OpenAxis> next() const {
    const Places::value_type first = left_[0];
    const std::string& name = declared_name(first.first, first.second);
    Places alike;  // a name says which belong together; other extents may be equal by chance
    Places aligned;
    for (const auto& place : left_) {
      if (extent(place) != extent(first) || declared_name(place.first, place.second) != name)
        continue;
      alike.push_back(place);
      if (place.second == first.second) aligned.push_back(place);
    }
    std::vector<Places> ways{{first}, aligned, alike};
    if (is_batch_next()) ways = {aligned, {first}};
    if (!name.empty()) ways = {alike};
    ways.erase(std::unique(ways.begin(), ways.end()), ways.end());
    const std::string own =
        is_batch_next() ? "batch" : text(inputs_[first.first].name, '_', first.second);
    std::vector<OpenAxis> axes;
    axes.reserve(ways.size());
    for (Places& way : ways)
      axes.push_back({name.empty() ? own : name, extent(first), std::move(way)});
    return axes;
  }

  void remove(const Places& places) {
    std::erase_if(left_, [&](const auto& place) { return std::ranges::count(places, place) > 0; });
  }

  std::vector<Survey::Sum> sums;

 private:
  int64_t extent(const Places::value_type& place) const {
    return inputs_[place.first].shape[place.second];
  }

  std::vector<DraftPort> inputs_;
  Places left_;
};

// Gives the places that are settled, open or not.
Places open_next(Survey& survey, const Candidates& candidates, std::string& note) {
  const std::vector<OpenAxis> ways = candidates.next();
  const bool is_batch = candidates.is_batch_next() && ways[0].name == "batch";
  std::string reason;
  if (survey.pattern().axes().size() == kMostOpenAxes)
    reason = text(kMostOpenAxes, " axes are open already");
  for (size_t i = 0; i < ways.size() && survey.pattern().axes().size() < kMostOpenAxes; ++i) {
    try {
      if (survey.open(ways[i], is_batch)) return ways[i].places;
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED) throw;
      if (reason.empty()) reason = error.what();
    }
  }
  if (!reason.empty()) {
    note += text(note.empty() ? "" : "\n", is_batch ? "The batch size" : "The axis " + ways[0].name,
                 " is fixed, because ", reason);
  }
  return ways.size() == 1 ? ways[0].places : Places{ways[0].places[0]};
}

}  // namespace

void open_axes(Draft& draft, const Block& block, std::span<const Value> arguments,
               const RegisteredOperators& registered) {
  Candidates candidates(draft, block.inputs());
  Survey survey(draft, block, arguments, registered, candidates.sums);
  std::string note;
  while (!candidates.empty()) candidates.remove(open_next(survey, candidates, note));
  draft = survey.pattern().opened();
  draft.note = std::move(note);
  for (const Survey::Sum& sum : candidates.sums) {
    DraftPort& input = draft.inputs[sum.input];
    if (input.shape[sum.axis] == OD_UNKNOWN)
      input.axes[sum.axis] = candidates.declared_name(sum.input, sum.axis);
  }
}

}  // namespace opdock::onnx::writer
