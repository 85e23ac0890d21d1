#include "core/training/checkpoint.hpp"

#include "core/base/json.hpp"
#include "core/blocks/parameters.hpp"
#include "core/eager/host_data.hpp"
#include "core/eager/numbers.hpp"
#include "core/files/safetensors.hpp"

namespace opdock::core {
namespace {

constexpr const char* kVersionKey = "opdock.checkpoint";
constexpr const char* kVersion = "1";
constexpr const char* kTrainerKey = "opdock.trainer";
constexpr std::string_view kParameters = "parameter/";
constexpr std::string_view kExtra = "extra/";

Value entry(std::string key, TensorRef tensor) {
  return named(std::move(key), opdock::Tensor(od_get_api(), tensor.detach()));
}

Tensor& tensor_of(const Value& value) { return *static_cast<Tensor*>(value.tensor().get()); }

// The entries whose keys start with `prefix`, without that.
Value section(const Value& file, std::string_view prefix) {
  Value map = Value::map();
  for (const Value& item : file.items()) {
    if (item.key().starts_with(prefix))
      map.push_back(named(item.key().substr(prefix.size()), item));
  }
  return map;
}

int64_t count_in(const Value& map, std::string_view key) {
  const int64_t count = map[key].integer();
  if (count < 0 || count == INT64_MAX) fail(OD_BAD_FILE, key, " is ", count);
  return count;
}

// All that a file holds besides the parameters and the extras.
struct Bookmark {
  TrainerProgress progress;
  int64_t rank;
  uint64_t seed;
  uint64_t counter;
};

Bookmark read_trainer(const Value& file, const Optimizer& own) {
  const Value* version = file.find(kVersionKey);
  if (version == nullptr) fail(OD_BAD_FILE, "it has tensors, but is not a trainer's checkpoint");
  if (version->string() != kVersion) {
    fail(OD_UNSUPPORTED, "its format has version ", version->string(), ", but this runtime reads ",
         kVersion);
  }
  const Value facts = parse_json(file[kTrainerKey].string());
  if (facts["optimizer"].string() != own.name()) {
    fail(OD_INVALID_ARGUMENT, "its optimizer is ", facts["optimizer"].string(),
         ", but this trainer's is ", own.name());
  }
  Bookmark saved{{Optimizer(own.name()), count_in(facts, "steps")},
                 count_in(facts, "rank"),
                 static_cast<uint64_t>(facts["seed"].integer()),
                 static_cast<uint64_t>(facts["counter"].integer())};
  saved.progress.optimizer.configure(facts["settings"]);
  for (const Value& steps : facts["states"].items()) {
    TrainerProgress::State& state = saved.progress.states[steps.key()];
    state.steps = count_in(facts["states"], steps.key());
    const Value& parameter = file[text(kParameters, steps.key())];
    for (const std::string_view name :
         saved.progress.optimizer.of_parameter(steps.key()).moments()) {
      const Value& moment = file[text(name, '/', steps.key())];
      if (moment.tensor().shape() != parameter.tensor().shape() ||
          !is_float(moment.tensor().dtype())) {
        fail(OD_BAD_FILE, moment.key(), " is ", tensor_of(moment).desc().summary(),
             ", which does not fit its parameter");
      }
      state.moments.emplace_back(&tensor_of(moment));
    }
  }
  return saved;
}

// Those of a float64 parameter are narrowed with it.
void check_moments(Context& context, const TrainerProgress& saved,
                   std::span<const Weight> weights) {
  for (const Weight& weight : weights) {
    const auto state = saved.states.find(weight.path);
    if (state == saved.states.end() || weight.is_deferred() ||
        weight.desc->dtype() == DType::kFloat64) {
      continue;
    }
    for (const TensorRef& moment : state->second.moments) {
      const std::string why = overflow_in(context, *moment, DType::kFloat32);
      if (!why.empty()) fail(OD_INVALID_ARGUMENT, "a moment of ", weight.path, ' ', why);
    }
  }
}

// Each in the layout that it has now, since the kernels, and so the bits, depend on that.
Value placed_parameters(Context& context, const Value& file, std::span<const Weight> weights) {
  const Value stored = section(file, kParameters);
  Value map = Value::map();
  for (const Value& item : stored.items()) {
    const auto weight = std::ranges::find(weights, item.key(), &Weight::path);
    TensorRef tensor = &tensor_of(item);
    if (weight != weights.end() && !weight->is_deferred() &&
        std::ranges::equal(weight->desc->shape(), tensor->desc().shape())) {
      tensor = placed_like(context, *tensor, *weight->desc);
    }
    map.push_back(entry(item.key(), tensor));
  }
  return map;
}

}  // namespace

void save_checkpoint(Context& context, Trainer& trainer, const std::string& path,
                     const Value& extra) {
  if (extra.kind() != OD_MAP) {
    fail(OD_WRONG_TYPE, "the extras must be a map, not ", Value::name_of_kind(extra.kind()));
  }
  const TrainerProgress& progress = trainer.progress();
  const Value parameters = complete_parameters(trainer.block());
  Value file = Value::map({named(kVersionKey, kVersion)});
  for (const Value& item : parameters.items()) {
    file.push_back(named(text(kParameters, item.key()), item));
  }
  Value states = Value::map();
  for (const Weight& weight : weights_of(trainer.block())) {
    const auto found = progress.states.find(weight.path);
    if (found == progress.states.end()) continue;
    const auto names = progress.optimizer.of_parameter(weight.path).moments();
    TrainerProgress::State state = found->second;
    state.fit(context, *weight.desc, names.size());
    states.push_back(named(weight.path, state.steps));
    for (size_t i = 0; i < names.size(); ++i) {
      file.push_back(entry(text(names[i], '/', weight.path), state.moments[i]));
    }
  }
  const Value facts =
      Value::map({named("optimizer", progress.optimizer.name()),
                  named("settings", progress.optimizer.settings()), named("steps", progress.steps),
                  named("states", std::move(states)),
                  named("rank", world_of(context.dispatcher().catalog()).rank),
                  named("seed", context.random_seed), named("counter", context.random_counter)});
  file.push_back(named(kTrainerKey, to_json(facts)));
  for (const Value& item : extra.items()) file.push_back(named(text(kExtra, item.key()), item));
  save_safetensors(context, path, file);
}

OwnedValue load_checkpoint(Context& context, Trainer& trainer, const std::string& path) {
  const Value file = load_safetensors(context, path);
  const std::vector<Weight> weights = weights_of(trainer.block());
  std::optional<Bookmark> saved;
  Value parameters;
  try {
    saved = read_trainer(file, trainer.progress().optimizer);
    check_moments(context, saved->progress, weights);
    parameters = placed_parameters(context, file, weights);
  } catch (const Error& error) {
    const bool is_damage = error.code() == OD_NOT_FOUND || error.code() == OD_WRONG_TYPE;
    fail(is_damage ? OD_BAD_FILE : error.code(), path, ": ", error.what());
  }
  OwnedValue extra(to_owned(section(file, kExtra)));
  const bool is_own = saved->rank == world_of(context.dispatcher().catalog()).rank;

  set_parameters(context, trainer.block(), parameters, 0, path);
  trainer.progress() = std::move(saved->progress);
  // With another rank's seed, this one would drop the same units.
  if (is_own) context.random_seed = saved->seed;
  context.random_counter = saved->counter;
  return extra;
}

}  // namespace opdock::core
