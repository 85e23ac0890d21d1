#include "core/streams/analysis/build.hpp"

#include <bit>

#include "core/streams/analysis/blueprint.hpp"
#include "core/streams/analysis/hoisting.hpp"
#include "core/streams/push/batches.hpp"
#include "core/streams/push/settling.hpp"
#include "core/streams/push/state.hpp"

namespace opdock::core {
namespace {

using Alias = StagePlan::Alias;

std::vector<Alias> aliases_of(const Stage& stage) {
  std::vector<Alias> aliases;
  for (const Sink& sink : stage.sinks) {
    const auto loop = std::ranges::find(stage.sources, sink.ring, &Source::ring);
    aliases.push_back({loop != stage.sources.end() ? Alias::Kind::kEnd : Alias::Kind::kApart,
                       static_cast<int>(loop - stage.sources.begin())});
  }
  for (size_t i = 0; i < stage.cells.size(); ++i)
    aliases.push_back({Alias::Kind::kSame, static_cast<int>(stage.sources.size() + i)});
  return aliases;
}

SizedStage plan_size(Context& context, StreamModel& model, const Stage& stage, int64_t units,
                     Graph graph, const ParameterBook& book, Folds& folds) {
  const auto first_control = static_cast<int>(stage.sources.size() + stage.cells.size());
  const auto end = first_control + static_cast<int>(model.controls.size());
  auto whole = std::make_shared<const Graph>(graph);
  const std::optional<Graph> prologue = hoist_controls(context, graph, first_control, end);
  const size_t derived = prologue ? prologue->results.size() : 0;
  SizedStage size{units, std::move(whole),
                  StagePlan(context, graph, end + derived, aliases_of(stage), book.values, folds)};
  size.index = model.sized_count++;
  const auto take = [](int64_t& used, int64_t bytes) {
    return std::exchange(used, Allocator::end_of(used, bytes));
  };
  int64_t work_bytes = Allocator::aligned(size.plan.work_bytes());
  for (const Sink& sink : stage.sinks) {
    const Ring& ring = model.rings[sink.ring];
    size.staged.push_back(
        ring.has_lines ? take(work_bytes, units * sink.frames * ring.signal.frame_bytes()) : kNone);
  }
  if (prologue) {
    size.prologue.emplace(context, *prologue, model.controls.size(), std::vector<Alias>(derived),
                          book.values, folds);
    for (const EdgeId result : prologue->results)
      size.derived.push_back(take(model.derived_end, prologue->desc(result).bytes()));
    work_bytes = std::max(work_bytes, size.prologue->work_bytes());
    model.most_operands = std::max(model.most_operands, size.prologue->most_operands());
  }
  model.work_bytes = std::max(model.work_bytes, work_bytes);
  model.most_operands = std::max(model.most_operands, size.plan.most_operands());
  model.most_bases =
      std::max(model.most_bases, 1 + end + derived + stage.sinks.size() + stage.cells.size());
  return size;
}

// Any count is a sum of the largest and the powers of two below it, or somewhat less than one of
// those.
void plan_stages(Context& context, StreamModel& model, bool fixes_latency, const Analysis& analysis,
                 const ParameterBook& book) {
  const std::vector<int64_t> most_units = measure(model, fixes_latency);
  Folds folds;
  for (size_t i = 0; i < model.stages.size(); ++i) {
    Stage& stage = model.stages[i];
    for (int64_t units = most_units[i]; units > 0; units = std::bit_floor<uint64_t>(units - 1)) {
      std::optional<Graph> graph = analysis.graph_of(i, units);
      if (!graph) continue;
      stage.sizes.push_back(
          plan_size(context, model, stage, units, std::move(*graph), book, folds));
      stage.may_overrun = stage.may_overrun && stage.sizes.back().plan.takes_any_elements();
    }
    model.push_ns +=
        stage.sizes[0].plan.cost_ns() * static_cast<double>(most_units[i]) / stage.sizes[0].units;
  }
}

StreamModel empty_model(Context& context, const StreamRequest& request) {
  StreamModel model{&context.runtime(),
                    context.dispatcher().on_one_thread(request.wants_real_time()),
                    request.block().type()};
  model.largest_push = request.signals()[0].frames();
  for (const StreamRequest::Input& input : request.controls()) {
    model.controls.push_back({input.name, input.example, Allocator::aligned(model.control_bytes)});
    model.control_bytes = model.controls.back().offset + input.example->desc().bytes();
  }
  model.derived_end = Allocator::aligned(model.control_bytes);
  return model;
}

StreamModel planned_model(Context& context, StreamRequest request) {
  StreamModel model = empty_model(context, request);
  ParameterBook book;
  std::optional<HiddenHistory> hidden;
  try {
    const Planning planning(context, model.dispatcher);
    Analysis analysis = (request.states().empty() ? with_automatic_state : with_explicit_state)(
        context, request, model, book);
    plan_stages(context, model, request.fixes_latency(), analysis, book);
    model.parameters = book.values;
    model.fingerprint = fingerprint_of(context, request, analysis.printed);
    StreamState::lay_out(model);
    model.blueprint = std::make_shared<const Blueprint>(request, model, std::move(analysis), book);
    return model;
  } catch (const HiddenHistory& error) {
    hidden = error;
  }
  try {
    request.freeze_states();
    return planned_model(context, std::move(request));
  } catch (const Error& error) {
    if (is_interruption(error)) throw;
    fail(hidden->code(), hidden->what(),
         "; take that history as state too, since the stream cannot keep it (", error.what(), ')');
  }
}

StreamModel model_for(Context& context, const StreamRequest& request, const std::string& recipe) {
  // Each that does not fit costs a trace.
  constexpr int kMostTries = 4;
  const auto known = context.runtime().blueprints().find(recipe);
  for (auto each = known.rbegin(); each != known.rend() && each - known.rbegin() < kMostTries;
       ++each) {
    const auto blueprint = std::static_pointer_cast<const Blueprint>(*each);
    if (std::optional<StreamModel> model = blueprint->model_for(context, request)) {
      model->blueprint = blueprint;
      return std::move(*model);
    }
  }
  StreamModel model = planned_model(context, request);
  context.runtime().blueprints().add(recipe, model.blueprint);
  return model;
}

}  // namespace

std::shared_ptr<const StreamModel> stream_model(Context& context, Block& block,
                                                const od_stream_def& definition) {
  registry::check_flags(definition.flags, OD_STREAM_ANY_KERNEL | OD_STREAM_FIXED_LATENCY,
                        "the stream's definition");
  stop_tracing(context, "it makes a stream");
  if (&block.runtime() != &context.runtime())
    fail(OD_INVALID_ARGUMENT, "the block belongs to another runtime");
  try {
    const StreamRequest request(context, block, definition);
    const std::string recipe = request.recipe();
    const std::string exact = recipe + request.weights_recipe();
    if (auto shared = block.share_stream_model(exact, nullptr)) return shared;

    context.announce_long_work();
    const auto model = std::make_shared<StreamModel>(model_for(context, request, recipe));
    if (!model->cells.empty())
      model->settled = std::make_shared<SettledState>(model->first_state.size());
    model->batches = std::make_shared<Batches>();
    block.keep_blueprint(model->blueprint);
    return block.share_stream_model(exact, model);
  } catch (const Error& error) {
    if (error.code() == OD_FAILED || error.code() == OD_CANCELLED)
      throw;  // forward's or the host's
    throw Error(error.code(), text(block.type(), " cannot stream: ", error.what()));
  }
}

}  // namespace opdock::core
