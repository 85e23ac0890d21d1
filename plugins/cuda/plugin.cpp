// NVIDIA GPUs: the devices cuda:0, cuda:1, ...
#include "cuda/kernel.hpp"
#include "cuda/libraries/libraries.hpp"
#include "opdock/cpp/space.hpp"
#include "opdock/experimental/replay.h"

namespace opdock::cuda {
namespace {

constexpr double kTransferBytesPerNs = 12;

void add_replay(Registrar& registrar) {
  using Graph = std::shared_ptr<CUgraphExec_st>;
  auto& replay = registrar.keep<od_replay_def>(sized<od_replay_def>());
  replay.state = const_cast<od_api*>(registrar.api());
  replay.begin = [](void* api, void* queue) {
    return guard(static_cast<od_api*>(api), [&] { static_cast<Queue*>(queue)->begin_graph(); });
  };
  replay.end = [](void* api, void* queue, void** graph) {
    return guard(static_cast<od_api*>(api), [&] {
      *graph = std::make_unique<Graph>(static_cast<Queue*>(queue)->end_graph()).release();
    });
  };
  replay.launch = [](void* api, void* queue, void* graph) {
    return guard(static_cast<od_api*>(api), [&] {
      static_cast<Queue*>(queue)->launch_graph(static_cast<Graph*>(graph)->get());
    });
  };
  replay.destroy = [](void* /*api*/, void* graph) {
    std::default_delete<Graph>()(static_cast<Graph*>(graph));
  };
  registrar.api()->register_extension(registrar.get(), "cuda.replay", 1, &replay);
}

void add_all(Registrar& registrar) {
  const bool prefers_tf32 =
      registrar.option("tf32", "Multiply float32 with 10 bits of mantissa, on tensor cores", false);
  const Devices devices = find_devices();
  for (const std::string& note : devices.notes) registrar.add_note(note);
  if (devices.count == 0) return;
  add_space(registrar, {"cuda", devices.count, kTransferBytesPerNs}, registrar.keep<Space>());
  add_replay(registrar);
  add_elementwise(registrar);
  add_movement(registrar);
  add_reductions(registrar);
  add_sequences(registrar);
  add_sorting(registrar);
  add_direct(registrar);
  add_fusion(registrar);
  auto& blas = registrar.keep<PerDevice<Blas>>();
  add_cublas(registrar, blas, prefers_tf32);
  add_attention(registrar, blas);
  add_quantized(registrar, blas);
  add_cudnn(registrar, prefers_tf32);
}

}  // namespace
}  // namespace opdock::cuda

OPDOCK_PLUGIN(opdock::cuda::add_all, "cuda", "NVIDIA GPUs: our kernels, cuBLAS, cuDNN and CUB")
