// Valid arguments for every C function.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "opdock/opdock.h"

namespace opdock::test {

// Every parameter is an integer, a plain size or a pointer.
struct Argument {
  // NOLINTBEGIN(google-explicit-constructor)
  Argument(int64_t integer) : word(integer) {}
  template <class T>
  Argument(T* pointer) : word(reinterpret_cast<intptr_t>(pointer)) {}
  // NOLINTEND(google-explicit-constructor)

  template <class T>
  T as() const {
    if constexpr (std::is_same_v<T, od_size>) {
      return {word, 0};
    } else {
      return (T)word;  // NOLINT(performance-no-int-to-ptr)
    }
  }

  int64_t word;
};

struct Parameter {
  std::string type;
  std::string name;
};

struct Function {
  std::string name;
  std::vector<Parameter> parameters;
  bool gives_error;
  od_error* (*call)(const Argument* arguments);
};

// A runtime with one of everything, and a valid value for each parameter.
class Stock {
 public:
  explicit Stock(const std::string& folder);
  Stock(const Stock&) = delete;
  Stock& operator=(const Stock&) = delete;
  ~Stock();

  // Found by "function name", else by "type name", else by its type.
  Argument valid(const Function& function, const Parameter& parameter) const {
    for (const std::string& key : {function.name + ' ' + parameter.name,
                                   parameter.type + ' ' + parameter.name, parameter.type}) {
      if (const auto found = valid_.find(key); found != valid_.end()) return found->second;
    }
    throw std::runtime_error("this test needs a valid " + parameter.type + ' ' + parameter.name);
  }

  // One that a callback answers through is called in such a callback, and fails the call around it.
  od_error* call(const Function& function, std::vector<Argument> arguments);

  bool has_results() const {
    const Results none{};
    return std::memcmp(&none, &results_, sizeof none) != 0;  // NOLINT(*-memory-comparison)
  }

 private:
  struct Results {
    od_runtime* runtime;
    od_context* context;
    od_tensor* tensor;
    od_block* block;
    od_trainer* trainer;
    od_loader* loader;
    od_epoch* epoch;
    od_stream* stream;
    od_value value;
    int64_t file;
    std::array<int64_t, 4> others;
  };

  static void release(Results& handles);
  void make_handles();
  void make_stream_with_a_control();
  void list_values();
  void list_definitions();
  void add_probe();
  od_error* call_in_forward(const Function& function, std::vector<Argument>& arguments);
  void answer(const char* type, void* handle) const {
    if (answering_ == type) answer_(handle);
  }

  const std::string onnx_, parameters_, checkpoint_, scratch_;
  Results own_{};
  Results results_{};
  od_tensor *y_ = nullptr, *target_ = nullptr, *exposed_ = nullptr, *shared_ = nullptr,
            *one_ = nullptr;
  od_block* other_ = nullptr;
  od_stream* controlled_ = nullptr;
  od_value x_{}, weights_{}, state_{};
  int32_t file_ = -1;
  int64_t hook_id_ = 0;
  int64_t room_ = 4;
  std::array<float, 4> memory_{};
  std::array<float, 4> output_{};
  std::array<void*, 2> buffers_{memory_.data(), output_.data()};
  int32_t node_ = 0;
  int32_t edge_ = 0;

  // Keeps a copy for as long as the stock lives.
  template <class T>
  T* keep(T value) {
    return static_cast<T*>(kept_.emplace_back(std::make_shared<T>(value)).get());
  }
  std::vector<std::shared_ptr<void>> kept_;
  std::map<std::string, Argument> valid_;
  std::string answering_;
  std::function<void(void*)> answer_;
};

}  // namespace opdock::test
