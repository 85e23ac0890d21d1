#include "core/streams/analysis/build.hpp"

#include <bit>

#include "core/streams/push/settling.hpp"
#include "core/streams/push/state.hpp"

namespace opdock::core {
namespace {

using Alias = StagePlan::Alias;

// While it lives, the context plans for inference on one thread.
class Planning {
 public:
  Planning(Context& context, std::shared_ptr<Dispatcher> dispatcher)
      : context_(context),
        old_(context.shared_dispatcher()),
        inferring_(context.training, false),
        paused_(context.recording, false) {
    context.use(std::move(dispatcher));
  }
  Planning(const Planning&) = delete;
  Planning& operator=(const Planning&) = delete;
  ~Planning() { context_.use(old_); }

 private:
  Context& context_;
  std::shared_ptr<Dispatcher> old_;
  Override<bool> inferring_;
  Override<bool> paused_;
};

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

// Any count is a sum of the largest and the powers of two below it.
void plan_stages(Context& context, StreamModel& model, const StageGraphs& graph_of) {
  const std::vector<int64_t> most_units = measure(model);
  Folds folds;
  for (size_t i = 0; i < model.stages.size(); ++i) {
    Stage& stage = model.stages[i];
    for (int64_t units = most_units[i]; units > 0; units = std::bit_floor<uint64_t>(units - 1)) {
      const std::optional<Graph> graph = graph_of(i, units);
      if (!graph) continue;
      StagePlan plan(context, *graph, stage.sources.size() + stage.cells.size(), aliases_of(stage),
                     folds);
      model.work_bytes = std::max(model.work_bytes, plan.work_bytes());
      model.most_operands = std::max(model.most_operands, plan.most_operands());
      stage.plans.emplace_back(units, std::move(plan));
    }
    model.push_ns += stage.plans.front().second.cost_ns() * static_cast<double>(most_units[i]) /
                     stage.plans.front().first;
    model.most_bases = std::max(
        model.most_bases, 1 + stage.sources.size() + stage.sinks.size() + 2 * stage.cells.size());
  }
}

}  // namespace

std::shared_ptr<const StreamModel> stream_model(Context& context, Block& block,
                                                const od_stream_def& definition) {
  registry::check_flags(definition.flags, OD_STREAM_ANY_KERNEL, "the stream's definition");
  stop_tracing(context, "it makes a stream");
  if (&block.runtime() != &context.runtime())
    fail(OD_INVALID_ARGUMENT, "the block belongs to another runtime");
  try {
    const StreamRequest request(context, block, definition);
    const std::string recipe = request.recipe();
    if (auto shared = block.share_stream_model(recipe, nullptr)) return shared;

    context.announce_long_work();
    const auto model = std::make_shared<StreamModel>(
        StreamModel{&context.runtime(),
                    context.dispatcher().on_one_thread(request.wants_real_time()), block.type()});
    model->largest_push = request.signals()[0].frames();
    const Planning planning(context, model->dispatcher);
    plan_stages(context, *model,
                request.states().empty() ? with_automatic_state(context, request, *model)
                                         : with_explicit_state(context, request, *model));
    StreamState::lay_out(*model);
    if (!model->cells.empty())
      model->settled = std::make_shared<SettledState>(model->first_state.size());
    return block.share_stream_model(recipe, model);
  } catch (const Error& error) {
    if (error.code() == OD_FAILED || error.code() == OD_CANCELLED)
      throw;  // forward's or the host's
    throw Error(error.code(), text(block.type(), " cannot stream: ", error.what()));
  }
}

}  // namespace opdock::core
