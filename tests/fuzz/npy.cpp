#include "cli/npy.hpp"

#include "fuzz/target.hpp"

namespace opdock::fuzz {
namespace {

class NpyTarget : public Target {
 public:
  NpyTarget() : Target("array.npy", {"reference", "simd"}) {}

  std::vector<std::string> seeds() override {
    std::vector<std::string> files;
    for (const DType dtype : {DType::kBool, DType::kInt16, DType::kFloat32, DType::kUInt64}) {
      for (const Shape& shape : {Shape{}, Shape{3}, Shape{0, 2}, Shape{2, 1, 3}}) {
        std::string file = npy::encode(test::random(shape, 1, dtype));
        files.push_back(file);
        file.replace(file.find("False"), 5, "True ");
        file[file.find_first_of("<|")] = '>';
        files.push_back(file);
        file[6] = 3;  // the version, from which the header's length has four bytes
        files.push_back(file.insert(10, 2, '\0'));
      }
    }
    return files;
  }

 private:
  void use(const std::string& path) override {
    const Tensor tensor = npy::read(path);
    Tensor again;
    succeeds([&] { again = npy::read(folder_.write("again.npy", npy::encode(tensor))); });
    expect(again && are_same(tensor, again), "an array that was read comes back when written");
  }
};

}  // namespace

std::unique_ptr<Target> make_npy_target() { return std::make_unique<NpyTarget>(); }

}  // namespace opdock::fuzz
