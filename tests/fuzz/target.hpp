// A reader of files, as libFuzzer and the tests of its findings drive it.
#pragma once

#include <memory>

#include "support/support.hpp"

namespace opdock::fuzz {

// One runtime on one thread, with few plugins and little memory, and a folder for its files.
class Target {
 public:
  static constexpr std::array kNames{"npy", "onnx", "policy", "safetensors", "state"};
  static std::unique_ptr<Target> make(std::string_view name);

  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  // Valid files, which `accepts` takes.
  virtual std::vector<std::string> seeds() = 0;
  // Reads the file, and uses what it holds. False if it is refused; any exception is a finding.
  bool accepts(std::string_view contents);

 protected:
  Target(std::string file_name, std::initializer_list<const char*> plugins);

  virtual void use(const std::string& path) = 0;

  // Runs `work`, and says whether it succeeded. A failure that names no cause is a finding.
  static bool succeeds(const std::function<void()>& work);
  // So is a broken promise.
  static void expect(bool holds, const char* promise);
  // Compares their bytes, so NaN is no exception.
  static bool are_same(const Tensor& a, const Tensor& b);
  static bool are_same(const Value& map, const Value& other);

  test::TempDir folder_;
  Runtime runtime_;
  Context context_;

 private:
  std::string file_name_;
};

std::string contents_of(const std::string& path);

std::unique_ptr<Target> make_npy_target();
std::unique_ptr<Target> make_onnx_target();
std::unique_ptr<Target> make_policy_target();
std::unique_ptr<Target> make_safetensors_target();
std::unique_ptr<Target> make_state_target();

}  // namespace opdock::fuzz
