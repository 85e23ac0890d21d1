// What all test suites share.
#pragma once

#include <gtest/gtest.h>

#include "opdock/opdock.hpp"

namespace opdock::test {

// A runtime with the bundled plugins and a context on it. The environment has no say.
struct Session {
  explicit Session(const std::string& policy = "", uint32_t flags = 0);

  // How far a counter has risen since the last mark().
  int64_t counted(std::string_view name) const;
  void mark() { marked = runtime.counters(); }

  std::vector<std::string> warnings;
  Runtime runtime;
  Context context;
  Value marked;
};

// Policies.
std::string only_reference();
// `op` must run on `backend`, and on its `kernel` if one is named.
std::string pinned(std::string_view op, std::string_view backend, std::string_view kernel = "");
// Any reorder or fallback is an error.
std::string strict();

// These three convert on the host, without a kernel.
Tensor from_values(const std::vector<double>& values, const IntList& shape,
                   DType dtype = DType::kFloat32);
std::vector<double> values(const Tensor& tensor);
// Uniform in [-1, 1) for floats; small numbers for integers.
Tensor random(const IntList& shape, uint64_t seed, DType dtype = DType::kFloat32);
// 0, 1, 2, ...
Tensor iota(const IntList& shape, DType dtype = DType::kFloat32);

// Equal shapes and dtypes, the same NaNs and infinities, and for the rest
// max|got - expected| <= tolerance * max|expected|.
::testing::AssertionResult close(const Tensor& got, const Tensor& expected, double tolerance = 0);
// Exposes the tensor, which must be on the CPU.
::testing::AssertionResult padding_is_zero(const Tensor& tensor);
// `work` throws an Error with this code, whose message has each of `parts`.
::testing::AssertionResult fails(const std::function<void()>& work, od_code code,
                                 const std::vector<std::string>& parts = {});

// An empty folder that is removed with its contents.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return text(path_, '/', name); }
  // Returns the file's path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::string path_;
};

}  // namespace opdock::test
