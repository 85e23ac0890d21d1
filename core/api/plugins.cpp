// The C functions through which plugins answer: registration, shape rules, queries and claims.
#include "core/graph/passes/claims.hpp"
#include "core/partitions/operator.hpp"
#include "registry/offers.hpp"

using namespace opdock::registry;

namespace {

// Runs body(collector) unless the handle is null.
template <class Collecting, class Handle, class Body>
void answer(Handle* handle, const Body& body) noexcept {
  if (auto* own = static_cast<Collecting*>(handle)) own->collect([&] { body(*own); });
}

}  // namespace

void od_register_operator(od_registrar* registrar, const od_operator_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(definition); });
}

void od_register_kernel(od_registrar* registrar, const od_kernel_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(definition); });
}

void od_register_space(od_registrar* registrar, const od_space_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(definition); });
}

void od_register_thread_pool(od_registrar* registrar, const od_thread_pool* pool) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(pool); });
}

void od_register_block_type(od_registrar* registrar, const od_block_type_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(definition); });
}

void od_register_format(od_registrar* registrar, const od_format_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(definition); });
}

void od_register_fuser(od_registrar* registrar, const od_fuser_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(definition); });
}

void od_register_partitioner(od_registrar* registrar, const od_partitioner_def* definition) {
  answer<Plugin>(registrar, [&](Plugin& plugin) {
    opdock::core::complete_partitioner(plugin.add(definition));
  });
}

const od_value* od_register_option(od_registrar* registrar, const od_option_def* definition) {
  const od_value* value = nullptr;
  answer<Plugin>(registrar, [&](Plugin& plugin) { value = plugin.options.declare(definition); });
  return value;
}

void od_register_extension(od_registrar* registrar, const char* name, uint32_t version,
                           const void* table) {
  answer<Plugin>(registrar, [&](Plugin& plugin) { plugin.add(Extension{name, version, table}); });
}

void od_register_note(od_registrar* registrar, const char* note) {
  answer<Plugin>(registrar,
                 [&](Plugin& plugin) { plugin.notes.emplace_back(given(note, "a note")); });
}

void od_inference_output(od_inference* inference, const od_desc* desc) {
  answer<Inference>(inference, [&](Inference& own) { own.add_output(desc); });
}

void od_inference_view(od_inference* inference, const od_desc* desc, int64_t offset) {
  answer<Inference>(inference, [&](Inference& own) { own.add_view(desc, offset); });
}

void od_inference_cast(od_inference* inference, int32_t index, od_dtype dtype) {
  answer<Inference>(inference, [&](Inference& own) { own.cast(index, dtype); });
}

void od_inference_attribute(od_inference* inference, const od_value* attribute) {
  answer<Inference>(inference, [&](Inference& own) { own.set_attribute(attribute); });
}

void od_inference_decomposes(od_inference* inference, int32_t always) {
  answer<Inference>(inference, [&](Inference& own) { own.set_decomposes(always != 0); });
}

const od_desc* od_inference_reuse(od_inference* inference, const char* op, const int32_t* inputs,
                                  int32_t input_count) {
  const od_desc* result = nullptr;
  answer<Inference>(inference, [&](Inference& own) {
    result = own.reuse(given(op, "the operator"), given(inputs, input_count, "the inputs"));
  });
  return result;
}

void od_query_offer(od_query* query, const od_offer* offer) {
  answer<Answer>(query, [&](Answer& own) { own.add_offer(offer); });
}

void od_query_decline(od_query* query, const char* reason) {
  answer<Answer>(query, [&](Answer& own) { own.decline(reason); });
}

void od_claims_add(od_claims* claims, const od_claim* claim) {
  answer<opdock::core::Claims>(claims, [&](opdock::core::Claims& own) { own.add(claim); });
}

void od_claims_take(od_claims* claims, int32_t node, int32_t group, double cost_ns) {
  answer<opdock::core::Claims>(claims, [&](opdock::core::Claims& own) {
    own.answer(node, {.is_taken = true, .group = group, .cost_ns = cost_ns});
  });
}

void od_claims_decline(od_claims* claims, int32_t node, const char* reason) {
  answer<opdock::core::Claims>(
      claims, [&](opdock::core::Claims& own) { own.answer(node, {.reason = or_empty(reason)}); });
}
