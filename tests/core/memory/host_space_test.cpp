// cpu_pinned and cpu_shared.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

constexpr std::array kSpaces{"cpu", "cpu_pinned", "cpu_shared"};

int64_t locked_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kibibytes = 0; word == "VmLck:" && status >> kibibytes) return kibibytes * 1024;
  }
  return -1;
}

// What any process would read from the file, which this closes.
std::array<float, 2> take_contents(const Tensor::SharedMemory& memory) {
  std::array<float, 2> contents{};
  EXPECT_EQ(pread(memory.file, contents.data(), sizeof contents, memory.offset), sizeof contents);
  ::close(memory.file);
  return contents;
}

class HostSpaces : public ::testing::Test {
 protected:
  Session session{kLoadLate};
};

TEST_F(HostSpaces, PinnedPagesAreLockedUntilTheyAreGivenBack) {
  constexpr int64_t kBytes = 32768;
  const int64_t before = locked_bytes();
  if (before < 0) GTEST_SKIP() << "this kernel does not report locked memory";
  Tensor pinned = zeros(kBytes, DType::kUInt8).to_device("cpu_pinned");
  EXPECT_EQ(locked_bytes(), before + kBytes);
  pinned = {};
  session.runtime.trim();
  EXPECT_EQ(locked_bytes(), before);
}

TEST_F(HostSpaces, AnotherProcessMapsASharedTensorAndItsWritesShow) {
  const Tensor window = slice(iota(8).to_device("cpu_shared"), 0, {5, 7});
  const auto [file, offset] = window.share_memory();
  const pid_t child = fork();
  if (child == 0) {
    void* pages = mmap(nullptr, offset + 8, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    float* elements = static_cast<float*>(pages) + offset / 4;
    elements[1] += 10 * elements[0];
    _exit(ftruncate(file, 0) == 0 ? 1 : 0);  // nor can it take the pages away
  }
  int status = -1;
  waitpid(child, &status, 0);
  ::close(file);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(values(window), (Numbers{5, 56}));
}

TEST_F(HostSpaces, AnotherRuntimeMapsItInAnyLayoutAndOutlivesTheFirstTensor) {
  Tensor shared = slice(iota({2, 8, 2, 2}).to_layout("nChw8c").to_device("cpu_shared"), 0, {1, 2});
  const Numbers expected = values(shared);
  const Desc desc(shared.desc());
  const Tensor::SharedMemory memory = shared.share_memory();
  shared = {};
  const Session other;
  const Tensor mapped = map_shared(desc, memory);
  for (const int64_t offset : {-4, 2, 1 << 20}) {
    const Tensor::SharedMemory outside{memory.file, offset};
    EXPECT_TRUE(fails([&] { map_shared(desc, outside); }, OD_INVALID_ARGUMENT, {"cannot start"}));
  }
  ::close(memory.file);
  EXPECT_EQ(mapped.device(), "cpu_shared");
  EXPECT_EQ(values(mapped), expected);
  EXPECT_TRUE(fails([&] { map_shared(desc, {}); }, OD_INVALID_ARGUMENT, {"descriptor -1"}));
  EXPECT_TRUE(
      fails([] { iota(2).share_memory(); }, OD_INVALID_ARGUMENT, {"only one on cpu_shared"}));
}

TEST_F(HostSpaces, ASharedBufferIsNeverOverwrittenOrReused) {
  Tensor x = iota(2).to_device("cpu_shared");
  const uint64_t unshared = x.storage_id();
  x += 1;  // a forked child might be reading it
  EXPECT_NE(x.storage_id(), unshared);

  x = iota(2).to_device("cpu_shared");
  const Tensor::SharedMemory memory = x.share_memory();
  x += 1;
  x = full(2, 9.0).to_device("cpu_shared");
  EXPECT_EQ(take_contents(memory), (std::array<float, 2>{0, 1}));
  EXPECT_EQ(take_contents(x.share_memory()), (std::array<float, 2>{9, 9}));
}

TEST_F(HostSpaces, MoreThanTheMachineHasIsAnError) {
  const Tensor huge = broadcast_to(ones(1), int64_t{1} << 46U);
  for (const char* space : {"cpu_pinned", "cpu_shared"}) {
    EXPECT_TRUE(fails([&] { huge.to_device(space); }, OD_OUT_OF_MEMORY, {space}));
  }
}

TEST_F(HostSpaces, MixFreelyOnOneCopyOfTheParametersAndGivePlainCpuResults) {
  const Block net = Block::define("Net", [](const Block& self, const Value& arguments) {
    return arguments[0].tensor() * self.parameter("factor") + arguments[1][0].tensor();
  });
  for (const bool hybridized : {false, true}) {
    net.hybridize(hybridized);
    for (const char* home : kSpaces) {
      const Tensor factor = full(2, 3.0).to_device(home);
      net.set_parameter("factor", factor);
      for (const char* first : kSpaces) {
        for (const char* second : kSpaces) {
          SCOPED_TRACE(text(hybridized, ' ', home, ' ', first, ' ', second));
          const Tensor a = iota(2).to_device(first);
          const Value b = Value::list({ones(2).to_device(second)});
          session.mark();
          Tensor y;
          const std::vector<Value> records = explain([&] { y = net(a, b).tensor(); });
          EXPECT_EQ(records.at(0)["inputs"][1]["id"].integer(), factor.storage_id());
          EXPECT_EQ(session.counted("bytes_copied"), 0);
          EXPECT_EQ(y.device(), "cpu");
          EXPECT_EQ(values(y), (Numbers{1, 4}));
        }
      }
    }
    const Value elsewhere = Value::list({ones(2).to_device("late")});
    EXPECT_TRUE(fails([&] { net(ones(2).to_device("cpu_pinned"), elsewhere); }, OD_INVALID_ARGUMENT,
                      {"cpu_pinned", "late:0"}));
  }
  EXPECT_TRUE(session.warnings.empty());
}

}  // namespace
}  // namespace opdock::test
