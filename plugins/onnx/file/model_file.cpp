#include "onnx/file/model_file.hpp"

#include <array>

#include "onnx/file/message.hpp"
#include "onnx/file/other_formats.hpp"
#include "onnx/file/schema.hpp"

namespace opdock::onnx {
namespace {

constexpr size_t kLongestFile = INT32_MAX;  // as in protobuf
constexpr size_t kLongestFieldHead = 20;    // two varints
constexpr size_t kReadAtOnce = 1 << 12;
constexpr size_t kLeastLeft = 1 << 14;

void admit(std::string_view head, uint64_t size) {
  refuse_other_formats(head);
  if (size > kLongestFile) {
    fail(OD_UNSUPPORTED, "the file has more than ", kLongestFile,
         " bytes; save the weights as external data");
  }
  if (head.find_first_not_of('\0') == std::string_view::npos)
    fail(OD_BAD_FILE, "it is zeros at its start, not an ONNX model; download or save it again");
}

size_t admitted_size(const InputFile& file) {
  const uint64_t size = file.version().size;
  admit(file.read(0, std::min<uint64_t>(size, kTellingBytes)).view(), size);
  return size;
}

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& path)
    : file_(std::make_unique<InputFile>(path)),
      bytes_(admitted_size(*file_)),
      view_(bytes_.view()) {
  constexpr std::array<uint32_t, 3> kToRawData{ModelField::kGraph, GraphField::kInitializer,
                                               TensorField::kRaw};
  try {
    // Only one whole read can show that no write passed through the file meanwhile.
    if (file_->is_at_rest()) read_around(view_, kToRawData);
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): parsing names the fault
  }
  read_up_to(view_.size());
}

ModelFile::ModelFile(std::string_view bytes) : bytes_(0), view_(bytes) {
  admit(bytes.substr(0, kTellingBytes), bytes.size());
}

std::optional<FileBytes> ModelFile::read_if_left(std::string_view raw) const {
  if (!left_.contains(offset_of(raw))) return std::nullopt;
  return file_->read(offset_of(raw), raw.size());
}

void ModelFile::read_around(std::string_view message, std::span<const uint32_t> path) {
  const size_t end = offset_of(message) + message.size();
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.length() > 0) {
    read_up_to(end - reader.length() + kLongestFieldHead);
    reader.next();
    if (reader.tag() != path.front() ||
        !reader.has_wire_type(protozero::pbf_wire_type::length_delimited)) {
      reader.skip();
      continue;
    }
    const protozero::data_view view = reader.get_view();
    const std::string_view field(view.data(), view.size());
    if (field.size() < kLeastLeft) continue;
    if (path.size() > 1) {
      read_around(field, path.subspan(1));
    } else {
      left_.insert(offset_of(field));
      cursor_ = std::max(cursor_, offset_of(field) + field.size());
    }
  }
}

void ModelFile::read_up_to(size_t end) {
  if (end <= cursor_) return;
  end = std::min(std::max(end, cursor_ + kReadAtOnce), view_.size());
  file_->read(cursor_, {bytes_.data() + cursor_, end - cursor_});
  cursor_ = end;
}

}  // namespace opdock::onnx
