// The C functions of loaders and their epochs.
#include "core/api/boundary.hpp"
#include "core/data/epoch.hpp"
#include "core/runtime/tracer.hpp"

using namespace opdock::core;

od_error* od_loader_create(od_context* context, const od_loader_def* definition,
                           od_loader** loader) {
  return entering(context, [&](Context& own) {
    od_loader*& slot = result_slot(loader);
    slot =
        make_ref<Loader>(own, opdock::registry::read_sized(definition, "the loader's definition"))
            .detach();
  });
}

void od_loader_retain(od_loader* loader) {
  if (loader != nullptr) intrusive_ptr_add_ref(static_cast<Loader*>(loader));
}

void od_loader_release(od_loader* loader) {
  if (loader != nullptr) intrusive_ptr_release(static_cast<Loader*>(loader));
}

int64_t od_loader_length(const od_loader* loader) {
  return loader != nullptr ? static_cast<const Loader*>(loader)->batches() : 0;
}

od_error* od_epoch_start(od_loader* loader, int64_t number, int64_t first_batch, od_epoch** epoch) {
  return guarded([&] {
    od_epoch*& slot = result_slot(epoch);
    Loader& own = *static_cast<Loader*>(given(loader, "the loader"));
    slot = std::make_unique<Epoch>(own, number, first_batch).release();
  });
}

void od_epoch_release(od_epoch* epoch) { std::default_delete<Epoch>()(static_cast<Epoch*>(epoch)); }

od_error* od_epoch_next(od_context* context, od_epoch* epoch, od_value* batch) {
  return entering(context, [&](Context& own) {
    od_value& slot = result_slot(batch);
    stop_tracing(own, "it takes a batch from a loader");
    slot = static_cast<Epoch*>(given(epoch, "the epoch"))->next(own).release();
  });
}
