#include "onnx/file/other_formats.hpp"

#include <algorithm>
#include <array>

#include "opdock/cpp/error.hpp"

namespace opdock::onnx {
namespace {

using namespace std::string_view_literals;

struct OtherFormat {
  std::string_view magic;
  const char* what;
  const char* advice;
  size_t offset = 0;
};

constexpr const char* kUnpack = "unpack it first";
constexpr const char* kConvert = "convert the model to ONNX";
constexpr const char* kDownload = "download the model's file itself";
constexpr const char* kFindModel = "pass the model's file instead";

// clang-format off
constexpr auto kOtherFormats = std::to_array<OtherFormat>({
    {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"},
    {"/annex/objects/", "a git-annex pointer", "run `git annex get`"},
    {"PK\3\4", "a zip archive, such as a PyTorch checkpoint",
     "unpack it, or write the model with torch.onnx.export"},
    {"\x80\2", "a pickle, such as a PyTorch checkpoint", kConvert},
    {"\x80\3", "a pickle", kConvert},
    {"\x80\4", "a pickle", kConvert},
    {"\x80\5", "a pickle", kConvert},
    {"\0\0\0\0{"sv, "a safetensors file", "read it with load_tensors or load_parameters", 4},
    {"\x93NUMPY", "a NumPy array", kFindModel},
    {"\x89HDF", "an HDF5 file, such as a Keras model", kConvert},
    {"GGUF", "a GGUF model", kConvert},
    {"TFL3", "a TensorFlow Lite model", kConvert, 4},
    {"ORTM", "in ONNX Runtime's own format (.ort)", "use the file that it was made from", 4},
    {"\x1f\x8b", "a gzip archive", kUnpack},
    {"BZh", "a bzip2 archive", kUnpack},
    {"\xfd" "7zXZ", "an xz archive", kUnpack},
    {"\x28\xb5\x2f\xfd", "a Zstandard archive", kUnpack},
    {"7z\xbc\xaf", "a 7-Zip archive", kUnpack},
    {"ustar\0"sv, "a tar archive", kUnpack, 257},
    {"ustar  \0"sv, "a tar archive", kUnpack, 257},
    {"\x89PNG", "a PNG picture", kFindModel},
    {"\xff\xd8\xff", "a JPEG picture", kFindModel},
    {"RIFF", "a WAV or other RIFF file", kFindModel},
    {"%PDF", "a PDF document", kFindModel},
    {"\x7f" "ELF", "a program or a library", kFindModel},
    {"\xff\xfe", "text in UTF-16", kDownload},
});
// clang-format on

[[noreturn]] void refuse(std::string_view what, std::string_view advice) {
  fail(OD_BAD_FILE, "it is ", what, ", not an ONNX model; ", advice);
}

// A model starts with its IR version, whose tag is a control character.
bool is_text(std::string_view head) {
  return std::ranges::all_of(head, [](unsigned char byte) {
    return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r';
  });
}

[[noreturn]] void refuse_text(std::string_view head) {
  if (head.starts_with("\xef\xbb\xbf")) head.remove_prefix(3);
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n"), head.size()));
  const std::string_view start = head.substr(0, 32);
  if (start.find("ir_version") != std::string_view::npos)
    refuse("a model written as text", "save it in the binary format with onnx.save");
  if (head.starts_with("<?xml") && head.find("html") == std::string_view::npos)
    refuse("XML, such as a server's error message", kDownload);
  if (head.starts_with('<')) refuse("an HTML page", kDownload);
  if (head.starts_with('{') || head.starts_with('[')) refuse("JSON", kFindModel);
  refuse("text", kDownload);
}

}  // namespace

void refuse_other_formats(std::string_view head) {
  if (head.empty()) refuse("empty", "download or save it again");
  for (const OtherFormat& format : kOtherFormats) {
    if (head.substr(std::min(format.offset, head.size())).starts_with(format.magic))
      refuse(format.what, format.advice);
  }
  if (is_text(head)) refuse_text(head);
}

}  // namespace opdock::onnx
