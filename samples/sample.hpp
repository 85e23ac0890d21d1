// What the C++ samples share: making data, checking it and printing.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>

#include "opdock/opdock.hpp"

namespace sample {

namespace od = opdock;

// Leaves only the plain loops of the reference backend.
inline constexpr const char* kReferencePolicy = R"(
  [plugins]
  disable = ["simd", "onednn"]
  [dispatch]
  fallback = "allow"
)";

// Uniform in [-bound, bound), and the same for the same seed.
inline od::Tensor random(const od::Shape& shape, float bound, unsigned seed) {
  std::minstd_rand engine(seed);
  std::uniform_real_distribution<float> uniform(-bound, bound);
  std::vector<float> values(od::element_count(shape));
  for (float& value : values) value = uniform(engine);
  return od::array(values, shape);
}

inline std::vector<float> floats(const od::Tensor& tensor) {
  return od::cast(tensor, od::DType::kFloat32).to_vector<float>();
}

// Throws unless they agree to a small part of the largest expected value.
inline void check(const std::vector<float>& got, const std::vector<float>& expected) {
  if (got.size() != expected.size()) throw std::runtime_error("the size differs from reference's");
  float largest = 0;
  for (const float value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  float worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    const float error = std::abs(got[i] - expected[i]) / largest;
    if (!(error <= 1e-4F)) {
      throw std::runtime_error(
          od::text("element ", i, " is ", got[i], ", but reference gives ", expected[i]));
    }
    worst = std::max(worst, error);
  }
  std::printf("matches reference: %zu values, relative error %.1e\n", got.size(), worst);
}

inline void print_plugins(const od::Runtime& runtime) {
  const od::Value plugins = runtime.report("plugins");
  std::printf("plugins:");
  for (const od::Value& plugin : plugins.items()) {
    const std::string& status = plugin["status"].string();
    const std::string note = status == "loaded" ? "" : od::text(" (", status, ')');
    std::printf(" %s%s", plugin["name"].string().c_str(), note.c_str());
  }
  std::printf("\n");
}

// Does `work`, and prints how each of its operators ran.
inline void print_dispatch(const std::function<void()>& work) {
  std::printf("dispatch:\n");
  for (const od::Value& record : od::explain(work)) {
    const od::Value& result = record["outputs"][0];
    const std::string& backend = record["backend"].string();
    const std::string kernel = backend.empty() ? "" : backend + '/' + record["kernel"].string();
    std::printf("  %-12s %-7s %-22s -> %s %s\n", record["op"].string().c_str(),
                record["how"].string().c_str(), kernel.c_str(),
                od::text(result["shape"].ints()).c_str(), result["layout"].string().c_str());
  }
}

inline double mean_milliseconds(int repeats, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) work();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return time.count() / repeats;
}

}  // namespace sample
