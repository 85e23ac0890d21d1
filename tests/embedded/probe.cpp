// A host's library with Opdock inside.
#include <opdock/opdock.hpp>

namespace od = opdock;

// Does enough work to want threads, calls `meanwhile`, and gives the names of its plugins.
extern "C" void probe(const char* policy, void (*meanwhile)(), std::string* names) {
  const od::Runtime runtime({.policy_text = policy});
  const od::Context context(runtime);
  const od::Tensor square = od::ones({512, 512});
  if (od::mean(od::matmul(square, square)).item<float>() != 512) return;
  meanwhile();
  const od::Value plugins = runtime.report("plugins");
  for (const od::Value& plugin : plugins.items()) *names += plugin["name"].string() + ' ';
}
