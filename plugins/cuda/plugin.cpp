// NVIDIA GPUs: the devices cuda:0, cuda:1, ...
#include "cuda/kernel.hpp"
#include "opdock/cpp/space.hpp"
#include "opdock/experimental/replay.h"

namespace opdock::cuda {
namespace {

constexpr double kTransferBytesPerNs = 12;

void add_replay(Registrar& registrar) {
  auto& replay = registrar.keep<od_replay_def>(sized<od_replay_def>());
  replay.state = const_cast<od_api*>(registrar.api());
  replay.begin = [](void* api, void* queue) {
    return guard(static_cast<od_api*>(api), [&] { static_cast<Queue*>(queue)->begin_graph(); });
  };
  replay.end = [](void* api, void* queue, void** graph) {
    return guard(static_cast<od_api*>(api),
                 [&] { *graph = static_cast<Queue*>(queue)->end_graph(); });
  };
  replay.launch = [](void* api, void* queue, void* graph) {
    return guard(static_cast<od_api*>(api), [&] {
      static_cast<Queue*>(queue)->launch_graph(static_cast<CUgraphExec_st*>(graph));
    });
  };
  replay.destroy = [](void* /*api*/, void* graph) {
    Queue::destroy_graph(static_cast<CUgraphExec_st*>(graph));
  };
  registrar.api()->register_extension(registrar.get(), "cuda.replay", 1, &replay);
}

void add_all(Registrar& registrar) {
  const Devices devices = find_devices();
  for (const std::string& note : devices.notes) registrar.add_note(note);
  if (devices.count == 0) return;
  add_space(registrar, {"cuda", devices.count, kTransferBytesPerNs}, registrar.keep<Space>());
  add_replay(registrar);
  add_elementwise(registrar);
  add_movement(registrar);
  add_reductions(registrar);
  add_direct(registrar);
  add_cublas(registrar);
  add_cudnn(registrar);
}

}  // namespace
}  // namespace opdock::cuda

OPDOCK_PLUGIN(opdock::cuda::add_all, "cuda", "NVIDIA GPUs: our kernels, cuBLAS and cuDNN")
