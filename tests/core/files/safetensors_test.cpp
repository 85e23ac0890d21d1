#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "core/fixtures.hpp"
#include "plugins/late/probe.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

std::string file_of(const std::string& header, const std::string& data = "") {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return text('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)", shape, R"(],"data_offsets":[)",
              offsets, "]}");
}

class Safetensors : public ::testing::Test {
 protected:
  Value round_trip(const std::vector<Value>& items) const {
    save_tensors(path, Value::map(items));
    return load_tensors(path);
  }
  ::testing::AssertionResult refuses(const std::string& contents, const std::string& why,
                                     od_code code = OD_BAD_FILE) const {
    return fails([&] { load_tensors(folder.write("w.safetensors", contents)); }, code, {path, why});
  }
  std::string contents() const {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }
  int64_t file_count() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  Session session{kLoadLate};
  TempDir folder;
  std::string path = folder / "w.safetensors";
};

TEST_F(Safetensors, EveryDTypeComesBack) {
  std::vector<Value> items;
  items.reserve(kDTypes.size());
  for (const auto& [dtype, name] : kDTypes) {
    items.push_back(named(std::string(name), random({3, 5}, 1, dtype)));
  }
  const Value loaded = round_trip(items);
  EXPECT_EQ(loaded.items().size(), items.size());
  for (const Value& item : items) EXPECT_TRUE(close(loaded[item.key()].tensor(), item.tensor()));
}

TEST_F(Safetensors, TheBytesAreTheFormatsWithTheWidestElementsFirst) {
  round_trip(
      {named("a", array<uint8_t>({7})), named("b", array<int16_t>({0x0102})), named("by", "me")});
  const std::string header = text(R"({"__metadata__":{"by":"me"},)", entry("b", "I16", "1", "0,2"),
                                  ',', entry("a", "U8", "1", "2,3"), '}');
  EXPECT_EQ(contents(), file_of(header + std::string(-header.size() % 8, ' '), "\2\1\7"));
}

TEST_F(Safetensors, AnyViewLayoutOrDeviceIsSavedPlain) {
  const Tensor x = random({2, 11, 3, 4}, 1);
  const std::vector<Value> items{named("window", slice(x, 0, {1, 2})),
                                 named("reversed", slice(x, 3, {.step = -2})),
                                 named("transposed", transpose(x)),
                                 named("repeated", broadcast_to(iota(4), {3, 4})),
                                 named("blocked", x.to_layout("nChw8c")),
                                 named("device", x.to_layout("nChw8c").to_device("late")),
                                 named("shared", x.to_device("cpu_shared")),
                                 named("scalar", scalar(2.5)),
                                 named("empty", zeros({0, 3}))};
  const Value loaded = round_trip(items);
  for (const Value& item : items) {
    const Tensor& tensor = loaded[item.key()].tensor();
    EXPECT_TRUE(close(tensor, item.tensor())) << item.key();
    EXPECT_TRUE(tensor.desc().is_plain() && tensor.device() == "cpu") << item.key();
  }
}

TEST_F(Safetensors, StringsAreTheMetadataAndMayShareATensorsName) {
  const std::string words = "\"é\"\n\\";
  const Value loaded = round_trip({named(words, words), named("x", "text"), named("x", iota(2))});
  EXPECT_EQ(loaded[words].string(), words);
  EXPECT_TRUE(loaded["x"].is_tensor());
  EXPECT_EQ(round_trip(loaded.items()).items().size(), 3);
  EXPECT_TRUE(round_trip({}).items().empty());
}

TEST_F(Safetensors, WhatTheFormatCannotHoldIsRefused) {
  const Value x = named("x", iota(2));
  EXPECT_TRUE(fails([&] { round_trip({x, x}); }, OD_INVALID_ARGUMENT, {"\"x\" is there twice"}));
  EXPECT_TRUE(fails([&] { round_trip({named("n", 1)}); }, OD_WRONG_TYPE, {"\"n\"", "an integer"}));
  EXPECT_TRUE(fails([&] { round_trip({named("\xff", x)}); }, OD_INVALID_ARGUMENT, {"UTF-8"}));
  EXPECT_TRUE(fails([&] { round_trip({named("__metadata__", x)}); }, OD_WRONG_TYPE));
  EXPECT_TRUE(fails([&] { save_tensors(path, iota(2)); }, OD_WRONG_TYPE, {"a map"}));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Safetensors, ADamagedHeaderIsAnErrorThatSaysHow) {
  EXPECT_TRUE(refuses("short", "too short"));
  EXPECT_TRUE(refuses(std::string(64, '\xff'), "not a safetensors file"));
  EXPECT_TRUE(refuses(file_of(std::string(17U << 20U, ' ')), "more than 16777216 bytes"));
  EXPECT_TRUE(refuses(file_of("{\"a\":"), "not valid JSON"));
  EXPECT_TRUE(refuses(file_of("[]"), "not a JSON object"));
  EXPECT_TRUE(refuses(file_of(std::string(100'000, '[')), "nested"));
  EXPECT_TRUE(refuses(file_of(R"({"a\u0000":1})"), "zero byte"));
  EXPECT_TRUE(refuses(file_of(R"({"a":{"dtype":"U8"}})"), "\"shape\""));
  EXPECT_TRUE(refuses(file_of(R"({"__metadata__":{"k":1}})"), "k: expected a string"));
  std::string flood = "[0";
  for (int i = 0; i < 1 << 20; ++i) flood += ",0";
  EXPECT_TRUE(refuses(file_of(flood + ']'), "more than 1048576 values"));
  EXPECT_TRUE(fails([&] { load_tensors(folder / "none"); }, OD_NOT_FOUND, {"none"}));
  EXPECT_TRUE(fails([&] { load_tensors(folder.path()); }, OD_BAD_FILE, {"not a file"}));
}

TEST_F(Safetensors, TheTensorsMustCoverTheDataExactly) {
  const auto with = [](const std::string& entries) { return file_of('{' + entries + '}', "abcd"); };
  const std::string a = entry("a", "U8", "2", "0,2") + ',';
  EXPECT_TRUE(refuses(with(a + entry("b", "U8", "3", "1,4")), "\"b\" starts at byte 1"));
  EXPECT_TRUE(refuses(with(a + entry("b", "U8", "1", "3,4")), "\"b\" starts at byte 3"));
  EXPECT_TRUE(refuses(with(a + entry("b", "U8", "1", "2,3")), "3 bytes, but 4 follow"));
  EXPECT_TRUE(refuses(with(a + entry("a", "U8", "2", "2,4")), "twice"));
  EXPECT_TRUE(refuses(with(entry("a", "F32", "2", "0,4")), "has 8 bytes"));
  EXPECT_TRUE(refuses(with(entry("a", "U8", "4", "4,0")), "data_offsets"));
  EXPECT_TRUE(refuses(with(entry("a", "U8", "-4", "0,4")), "negative"));
  EXPECT_TRUE(refuses(with(entry("a", "U8", "4.5", "0,4")), "a float"));
  EXPECT_TRUE(refuses(with(entry("a", "F8_E4M3", "4", "0,4")), "F8_E4M3", OD_UNSUPPORTED));
}

TEST_F(Safetensors, AFileThatIsCutAnywhereIsAnError) {
  round_trip({named("x", iota(3)), named("by", "me")});
  const std::string whole = contents();
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses(whole.substr(0, size), "")) << size;
  }
}

TEST_F(Safetensors, AFileThatChangesBetweenTwoTensorsIsAnError) {
  const auto holding = [](const char* data) {
    return file_of(text('{', entry("a", "U8", "2", "0,2"), ',', entry("b", "U8", "2", "2,4"), '}'),
                   data);
  };
  for (const char* data : {"ABCD", "A"}) {
    // The host is asked before each tensor whether to cancel.
    int polls = 0;
    std::function<void()> on_poll = [&] {
      if (++polls != 2) return;
      const auto written = fs::last_write_time(path);
      std::ofstream(path) << holding(data);
      fs::last_write_time(path, written);
    };
    const auto poll = [](void* state) -> int32_t {
      (*static_cast<std::function<void()>*>(state))();
      return 0;
    };
    od_context_cancel_when(ContextScope::current().get(), poll, &on_poll);
    EXPECT_TRUE(refuses(holding("abcd"), "it changed while it was read"));
    od_context_cancel_when(ContextScope::current().get(), nullptr, nullptr);
  }
}

TEST_F(Safetensors, ATinyFileThatClaimsAHugeTensorAllocatesNothing) {
  const auto claiming = [](const char* shape, const char* offsets) {
    return file_of(text('{', entry("a", "U8", shape, offsets), '}'), "abcd");
  };
  EXPECT_TRUE(refuses(claiming("1000000000000", "0,1000000000000"), "but 4 follow"));
  EXPECT_TRUE(refuses(claiming("4294967296,4294967296", "0,0"), "tensor \"a\""));
  EXPECT_EQ(session.counted("allocations"), 0);
}

TEST_F(Safetensors, AFailedWriteLeavesTheOldFileAndNoOther) {
  round_trip({named("x", iota(3))});
  const std::string old = contents();
  const Value big = Value::map({named("x", zeros(100'000))});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto outcome = fails([&] { save_tensors(path, big); }, OD_FAILED, {path, "too large"});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(outcome);

  const Value failed = Value::map({named("x", sqrt(full(2, late::kPoison).to_device("late")))});
  EXPECT_TRUE(fails([&] { save_tensors(path, failed); }, OD_FAILED, {"sqrt"}));
  EXPECT_TRUE(fails([&] { save_tensors(folder / "no/file", big); }, OD_FAILED, {"no/file"}));
  EXPECT_TRUE(fails([&] { save_tensors(folder.path(), big); }, OD_FAILED, {"not a file"}));
  EXPECT_EQ(contents(), old);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Safetensors, SavingFollowsALinkAndKeepsThePermissions) {
  round_trip({});
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path, folder / "latest");
  save_tensors(folder / "latest", Value::map({named("x", iota(2))}));
  EXPECT_EQ(values(load_tensors(path)["x"].tensor()), (Numbers{0, 1}));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

}  // namespace
}  // namespace opdock::test
