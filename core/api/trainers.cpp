// The C functions of trainers.
#include "core/api/boundary.hpp"
#include "core/memory/values.hpp"
#include "core/runtime/tracer.hpp"
#include "core/training/checkpoint.hpp"

using namespace opdock::core;
using opdock::named;
using opdock::Value;

namespace {

Trainer& trainer_of(od_trainer* trainer) {
  return *static_cast<Trainer*>(given(trainer, "the trainer"));
}

Value settings_map(const od_value* settings, int32_t count) {
  const od_value map{nullptr, OD_MAP, count, {.items = settings}};
  return checked_value(&map, "the settings");
}

// Runs body(context) outside any trace or record.
template <class Body>
od_error* training(od_context* context, const Body& body) {
  return entering(context, [&](Context& own) {
    stop_tracing(own, "it uses a trainer");
    const Override paused(own.recording, false);
    body(own);
  });
}

Block& own_block(const Context& context, Block& block) {
  if (&block.runtime() != &context.runtime()) {
    opdock::fail(OD_INVALID_ARGUMENT, "the block belongs to another runtime");
  }
  return block;
}

Trainer& own_trainer(const Context& context, od_trainer* trainer) {
  own_block(context, trainer_of(trainer).block());
  return trainer_of(trainer);
}

}  // namespace

od_error* od_trainer_create(od_context* context, od_block* block, const char* optimizer,
                            const od_value* settings, int32_t setting_count, od_trainer** trainer) {
  return training(context, [&](Context& own) {
    od_trainer*& slot = result_slot(trainer);
    Optimizer rule(given(optimizer, "the optimizer"));
    rule.configure(settings_map(settings, setting_count));
    slot = make_ref<Trainer>(own, own_block(own, unwrap(block)), std::move(rule)).detach();
  });
}

void od_trainer_retain(od_trainer* trainer) {
  if (trainer != nullptr) intrusive_ptr_add_ref(static_cast<Trainer*>(trainer));
}

void od_trainer_release(od_trainer* trainer) {
  if (trainer != nullptr) intrusive_ptr_release(static_cast<Trainer*>(trainer));
}

od_error* od_trainer_configure(od_trainer* trainer, const od_value* settings,
                               int32_t setting_count) {
  return guarded([&] { trainer_of(trainer).configure(settings_map(settings, setting_count)); });
}

od_error* od_trainer_step(od_context* context, od_trainer* trainer) {
  return training(context, [&](Context& own) { own_trainer(own, trainer).step(own); });
}

od_error* od_trainer_report(od_trainer* trainer, od_value* report) {
  return guarded([&] {
    od_value& slot = result_slot(report);
    const TrainerProgress& progress = trainer_of(trainer).progress();
    const std::optional<double> norm = trainer_of(trainer).gradient_norm();
    slot = to_owned(Value::map({named("optimizer", progress.optimizer.name()),
                                named("settings", progress.optimizer.settings()),
                                named("steps", progress.steps),
                                named("next_lr", progress.optimizer.rate_after(progress.steps)),
                                named("gradient_norm", norm ? Value(*norm) : Value())}));
  });
}

od_error* od_trainer_save(od_context* context, od_trainer* trainer, const char* path,
                          const od_value* extra) {
  return training(context, [&](Context& own) {
    own.announce_long_work();
    save_checkpoint(own, own_trainer(own, trainer), given(path, "the path"),
                    extra != nullptr ? checked_value(extra, "the extras") : Value::map());
  });
}

od_error* od_trainer_load(od_context* context, od_trainer* trainer, const char* path,
                          od_value* extra) {
  return training(context, [&](Context& own) {
    own.announce_long_work();
    OwnedValue found = load_checkpoint(own, own_trainer(own, trainer), given(path, "the path"));
    if (extra != nullptr) *extra = found.release();
  });
}
