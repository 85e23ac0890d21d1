#include "cli/npy.hpp"

#include "support/support.hpp"

namespace opdock::test {
namespace {

using namespace std::string_literals;

class Npy : public ::testing::Test {
 protected:
  Tensor read(const std::string& contents) const {
    return npy::read(folder.write("a.npy", contents));
  }
  static std::string file(const std::string& header, const std::string& data, char version = 1) {
    return text("\x93NUMPY", version, '\0', static_cast<char>(header.size()),
                std::string(version == 1 ? 1 : 3, '\0'), header, data);
  }
  static std::string header(const char* dtype, const char* shape, const char* fortran = "False") {
    return text("{'descr': '", dtype, "', 'fortran_order': ", fortran, ", 'shape': ", shape,
                ", }\n");
  }
  auto refuses(const std::string& contents, od_code code, const std::string& cause) const {
    return fails([&] { read(contents); }, code, {"a.npy", cause});
  }

  Session session;
  TempDir folder;
};

TEST_F(Npy, WritesWhatNumPyWrites) {
  const std::string dict = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(npy::encode(array<int16_t>({1, 258})),
            file(dict + std::string(117 - dict.size(), ' ') + '\n', "\1\0\2\1"s));
}

TEST_F(Npy, ReadsBackEveryDtypeAndRank) {
  for (const NamedDType& entry : kDTypes) {
    if (entry.dtype == DType::kBFloat16) continue;
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{0, 3}, Shape{2, 3, 4}}) {
      const Tensor tensor = random(shape, 1, entry.dtype);
      EXPECT_TRUE(close(read(npy::encode(tensor)), tensor)) << entry.name;
    }
  }
}

TEST_F(Npy, ReadsAllThreeVersions) {
  for (const char version : {'\1', '\2', '\3'}) {
    const std::string dict = R"({"shape":(2L,),"fortran_order":False,"descr":"|u1"})";
    EXPECT_TRUE(close(read(file(dict, "\7\5", version)), array<uint8_t>({7, 5})));
  }
}

TEST_F(Npy, ReadsFortranOrderAndBigEndian) {
  const Tensor tensor = read(file(header(">i2", "(2, 3)", "True"), "\0\0\0\3\0\1\0\4\0\2\0\5"s));
  EXPECT_TRUE(close(tensor, iota({2, 3}, DType::kInt16)));
  EXPECT_TRUE(tensor.desc().is_plain());
}

TEST_F(Npy, RefusesEveryTruncation) {
  const std::string whole = npy::encode(iota({3}));
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_TRUE(refuses(whole.substr(0, size), OD_BAD_FILE, "")) << size;
  }
}

TEST_F(Npy, NamesWhatIsWrongWithAFile) {
  EXPECT_TRUE(refuses("1,2,3\n4,5,6\n", OD_BAD_FILE, "not a .npy file"));
  EXPECT_TRUE(refuses(file(header("<f4", "()"), "1234", 4), OD_UNSUPPORTED, "version 4"));
  EXPECT_TRUE(refuses(file(header("|O", "()"), ""), OD_UNSUPPORTED, "'|O'"));
  EXPECT_TRUE(refuses(file(header("<f4", "(-1,)"), ""), OD_BAD_FILE, "header"));
  EXPECT_TRUE(refuses(file("{'descr': '<f4'}", ""), OD_BAD_FILE, "header"));
  EXPECT_TRUE(refuses(file(header("<f4", "()"), "12345"), OD_BAD_FILE, "has 5"));
  EXPECT_TRUE(refuses(file(header("<f4", "(1000000000000,)"), ""), OD_BAD_FILE, "has 0"));
  EXPECT_TRUE(refuses(file(header("<f4", "(9223372036854775807, 2)"), ""), OD_INVALID_ARGUMENT,
                      "overflows"));
  EXPECT_EQ(session.counted("allocations"), 0);
}

}  // namespace
}  // namespace opdock::test
