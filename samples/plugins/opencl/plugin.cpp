// An OpenCL backend: the devices opencl:0, opencl:1, ..., and enough kernels for an MLP.
#include "space.hpp"

namespace opencl {
namespace {

// Those of the first platform that has any.
std::vector<cl::Device> find_devices() {
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  for (const cl::Platform& platform : platforms) {
    std::vector<cl::Device> devices;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    if (!devices.empty()) return devices;
  }
  return {};
}

void add_all(opdock::Registrar& registrar) {
  const std::vector<cl::Device> devices = find_devices();
  if (devices.empty()) opdock::fail(OD_NOT_FOUND, "no OpenCL driver has a device");
  for (const cl::Device& device : devices) registrar.add_note(device.getInfo<CL_DEVICE_NAME>());

  auto& space = registrar.keep<Space>(devices);
  opdock::add_space(registrar, {.name = "opencl", .device_count = std::ssize(devices)}, space);
  add_kernels(registrar, space);
  // A host needs the cl_context to make queues and buffers that the plugin can use.
  registrar.api()->register_extension(registrar.get(), "opencl.context", 1, &space.context()());
}

}  // namespace
}  // namespace opencl

OPDOCK_PLUGIN(opencl::add_all, "opencl", "OpenCL devices, with float32 kernels for an MLP")
