// Collective operators on Open MPI. In a process that is alone, it adds nothing.
#include "mpi/collective.hpp"
#include "opdock/cpp/registrar.hpp"
#include "opdock/world.h"

namespace opdock::mpi {
namespace {

void add_all(Registrar& registrar) {
  const std::optional<Place> place = launched_place();
  if (!place || place->size == 1) return registrar.add_note("mpirun has started no other process");
  registrar.add_note(text("rank ", place->rank, " of ", place->size));

  auto& world = registrar.keep<od_world_def>(sized<od_world_def>());
  world.state = &registrar.keep<Place>(*place);
  world.locate = [](void* state, int32_t* rank, int32_t* size) -> od_error* {
    *rank = static_cast<const Place*>(state)->rank;
    *size = static_cast<const Place*>(state)->size;
    return nullptr;
  };
  registrar.api()->register_extension(registrar.get(), OD_WORLD_EXTENSION, 1, &world);
  registrar.add_kernel<Collective>("all_reduce", "buckets", *place);
  registrar.add_kernel<Collective>("broadcast_from", "buckets", *place);
}

}  // namespace
}  // namespace opdock::mpi

OPDOCK_PLUGIN(opdock::mpi::add_all, "mpi", "All-reduce and broadcast between the ranks of mpirun")
