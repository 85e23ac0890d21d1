#include "fuzz/target.hpp"

#include <filesystem>
#include <fstream>

namespace opdock::fuzz {
namespace {

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.elements() * size_of(tensor.dtype()));
  tensor.read(bytes);
  return bytes;
}

}  // namespace

std::unique_ptr<Target> Target::make(std::string_view name) {
  if (name == "npy") return make_npy_target();
  if (name == "onnx") return make_onnx_target();
  if (name == "policy") return make_policy_target();
  if (name == "safetensors") return make_safetensors_target();
  if (name == "state") return make_state_target();
  fail(OD_NOT_FOUND, "there is no target \"", name, '"');
}

Target::Target(std::string file_name, std::initializer_list<const char*> plugins)
    : runtime_({.policy_text = "memory = {cache_megabytes = 0, limit_megabytes = 16}",
                .flags = OD_RUNTIME_NO_ENVIRONMENT | OD_RUNTIME_NO_BUNDLED_PLUGINS,
                .warn = [](void* /*state*/, const char* /*message*/) {}}),
      context_(runtime_),
      file_name_(std::move(file_name)) {
  for (const char* name : plugins) {
    const std::string path = text(OPDOCK_PLUGINS, '/', name, ".so");
    if (std::filesystem::exists(path)) runtime_.load_plugin(path);
  }
}

bool Target::accepts(std::string_view contents) {
  return succeeds([&] { use(folder_.write(file_name_, contents)); });
}

bool Target::succeeds(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    // That code is what an exception of the standard library becomes.
    if (error.code() == OD_FAILED) throw std::logic_error(error.what());
    return false;
  }
}

void Target::expect(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(text("it is not true that ", promise));
}

std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

bool Target::are_same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && bytes_of(a) == bytes_of(b);
}

bool Target::are_same(const Value& map, const Value& other) {
  const auto has_twin = [&](const Value& item) {
    return std::ranges::any_of(other.items(), [&](const Value& twin) {
      return twin.key() == item.key() && twin.kind() == item.kind() &&
             (item.is_tensor() ? are_same(item.tensor(), twin.tensor())
                               : item.string() == twin.string());
    });
  };
  return map.items().size() == other.items().size() && std::ranges::all_of(map.items(), has_twin);
}

}  // namespace opdock::fuzz
