#include "core/partitions/operator.hpp"

#include "opdock/cpp/kernel.hpp"

namespace opdock::core {
namespace {

// The caches of prepared kernels outlive plans, so they must not keep what was compiled.
using PartitionHandle = std::weak_ptr<const Partition>;

std::shared_ptr<const Partition> partition_of(void* state, const od_signature* call) {
  auto partition =
      Partition::find(*static_cast<Partitioner*>(state), Signature(call).integer("id"));
  if (!partition) fail(OD_UNSUPPORTED, "its constants have been replaced");
  return partition;
}

od_error* infer_partition(void* state, const od_signature* call, od_inference* inference) {
  return guard(od_get_api(), [&] {
    const auto partition = partition_of(state, call);
    for (const DescriptorRef& result :
         results_at(partition->subgraph(), *call, *partition->device().cpu)) {
      od_inference_output(inference, Desc(result->dtype(), result->shape()).get());
    }
  });
}

od_error* query_partition(void* state, const od_signature* call, od_query* answers) {
  return guard(od_get_api(), [&] {
    const auto& partitioner = *static_cast<Partitioner*>(state);
    Query query(od_get_api(), call, answers);
    Offer offer{.cost_ns = query.real("cost_ns")};
    for (int i = 0; i < query.input_count(); ++i)
      offer.inputs.emplace_back(layout_at_cut(partitioner, query.input(i)));
    for (int i = 0; i < query.output_count(); ++i)
      offer.outputs.emplace_back(layout_at_cut(partitioner, query.output(i)));
    query.offer(offer);
  });
}

od_error* prepare_partition(void* state, const od_signature* call, void** prepared,
                            int64_t* /*scratch_bytes*/) {
  return guard(od_get_api(), [&] {
    *prepared = std::make_unique<PartitionHandle>(partition_of(state, call)).release();
  });
}

// The plan that is running holds it.
od_error* run_partition(const void* prepared, const od_frame* frame) {
  return guard(od_get_api(),
               [&] { static_cast<const PartitionHandle*>(prepared)->lock()->run(*frame); });
}

}  // namespace

Desc layout_at_cut(const Partitioner& partitioner, const DescView& operand) {
  const Layout layout = Layout::parse(partitioner.layout, operand.rank());
  return layout.rank() == operand.rank() ? Desc::dense(operand, layout) : Desc::plain(operand);
}

void complete_partitioner(Partitioner& partitioner) {
  Partition::enroll(partitioner);
  partitioner.op.infer = infer_partition;
  partitioner.kernel.query = query_partition;
  partitioner.kernel.prepare = prepare_partition;
  partitioner.kernel.run = run_partition;
  partitioner.kernel.destroy = [](void* prepared) {
    std::default_delete<PartitionHandle>()(static_cast<PartitionHandle*>(prepared));
  };
}

}  // namespace opdock::core
