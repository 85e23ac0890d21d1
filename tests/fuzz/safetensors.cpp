#include "fuzz/target.hpp"

namespace opdock::fuzz {
namespace {

class SafetensorsTarget : public Target {
 public:
  SafetensorsTarget() : Target("tensors.safetensors", {"reference"}) {}

  std::vector<std::string> seeds() override {
    std::vector<std::string> files{saved(Value::map())};
    for (const NamedDType& entry : kDTypes) {
      files.push_back(saved(Value::map({
          named("a", test::random({2, 3}, 1, entry.dtype)),
          named("b", test::random({}, 2)),
          named("é\n", test::random({0, 4}, 3, entry.dtype)),
          named("a", "text"),
          named("format", "pt"),
      })));
    }
    return files;
  }

 private:
  std::string saved(const Value& map) const {
    save_tensors(again_, map);
    return contents_of(again_);
  }

  void use(const std::string& path) override {
    const Value map = load_tensors(path);
    Value again;
    succeeds([&] {
      save_tensors(again_, map);
      again = load_tensors(again_);
    });
    expect(!again.is_none() && are_same(map, again), "what was loaded comes back when saved");
    for (const Value& item : map.items()) {
      if (!item.is_tensor() || item.tensor().dtype() != DType::kBool) continue;
      const Tensor& flags = item.tensor();
      expect(are_same(flags, logical_not(logical_not(flags))), "a bool is 0 or 1");
    }
  }

  std::string again_ = folder_ / "again.safetensors";
};

}  // namespace

std::unique_ptr<Target> make_safetensors_target() { return std::make_unique<SafetensorsTarget>(); }

}  // namespace opdock::fuzz
