// fuzzer --target=NAME [LIBFUZZER_ARGUMENT...] fuzzes; with --seeds=FOLDER it only writes the
// seeds. libFuzzer passes over options that start with two dashes.
#include <fstream>

#include "fuzz/mutate.hpp"
#include "fuzz/target.hpp"

namespace {

std::string name;
std::unique_ptr<opdock::fuzz::Target> target;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  std::string folder;
  for (const std::string_view word : std::span(*words, *count)) {
    if (word.starts_with("--target=")) name = word.substr(word.find('=') + 1);
    if (word.starts_with("--seeds=")) folder = word.substr(word.find('=') + 1);
  }
  target = opdock::fuzz::Target::make(name);
  if (folder.empty()) return 0;
  for (int i = 0; const std::string& seed : target->seeds())
    std::ofstream(opdock::text(folder, "/seed-", i++), std::ios::binary) << seed;
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  opdock::fuzz::Random random(seed);
  const std::string mutated = opdock::fuzz::mutate(name, {data, data + size}, random);
  return mutated.copy(reinterpret_cast<char*>(data), most);
}
