// The operator that stands for a plugin's partitions in a plan. Layouts, memory, sizes, profiles
// and `explain` then treat one like any other call.
#pragma once

#include "core/partitions/partition.hpp"

namespace opdock::core {

// Supplies the callbacks of its operator and of its kernel.
void complete_partitioner(Partitioner& partitioner);

// The layout in which the partitioner takes or gives such an operand.
Desc layout_at_cut(const Partitioner& partitioner, const DescView& operand);

}  // namespace opdock::core
