// Open MPI's own reductions saturate narrow integers in their vectors, and lose NaN.
#pragma once

#include "mpi/library.hpp"

namespace opdock::mpi {

// For "sum", "max" or "min" of integers, float32 or float64. Integers wrap, and NaN is kept.
MPI_User_function* combiner_for(DType dtype, std::string_view reduction);

}  // namespace opdock::mpi
