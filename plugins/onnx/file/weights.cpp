#include "onnx/file/weights.hpp"

#include <bit>
#include <charconv>
#include <cstring>

#include "onnx/errors.hpp"
#include "onnx/file/message.hpp"

namespace opdock::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

struct TensorFields {
  int64_t element_type = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;  // also bools, and the bits of 16-bit floats

  bool external = false;
  std::string_view location;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};

uint64_t byte_count(std::string_view key, std::string_view digits) {
  uint64_t count = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, count);
  if (error != std::errc() || stop != end) {
    fail(OD_BAD_FILE, "the ", key, " of its external data, ", quote(digits), ", is not a size");
  }
  return count;
}

void parse_external_entry(std::string_view bytes, TensorFields& fields) {
  std::string_view key;
  std::string_view value;
  Message message("external data", bytes);
  message.for_each([&](uint32_t field) {
    if (field == EntryField::kKey) key = message.name();
    if (field == EntryField::kValue) value = message.name();
  });
  if (key == "location") fields.location = value;
  if (key == "offset") fields.offset = byte_count(key, value);
  if (key == "length") fields.length = byte_count(key, value);
}

TensorFields parse_fields(std::string_view bytes) {
  using Field = TensorField;
  TensorFields fields;
  Message message("tensor", bytes);
  message.for_each([&](uint32_t field) {
    if (field == Field::kDims) message.append_to(fields.shape);
    if (field == Field::kType) fields.element_type = message.integer();
    if (field == Field::kRaw) fields.raw = message.bytes();
    if (field == Field::kFloats) message.append_to(fields.floats);
    if (field == Field::kDoubles) message.append_to(fields.doubles);
    if (field == Field::kInt32s || field == Field::kInt64s || field == Field::kUInt64s) {
      message.append_to(fields.integers);
    }
    if (field == Field::kLocation) fields.external = message.integer() != 0;
    if (field == Field::kExternal) parse_external_entry(message.bytes(), fields);
    if (field == Field::kSegment) fail(OD_UNSUPPORTED, "tensors in segments are not supported");
  });
  return fields;
}

// Keeps the low `size` bytes of each.
std::string narrowed(const std::vector<int64_t>& integers, size_t size) {
  std::string bytes(integers.size() * size, '\0');
  for (size_t i = 0; i < integers.size(); ++i) std::memcpy(&bytes[i * size], &integers[i], size);
  return bytes;
}

// The low nibble of each byte comes first.
std::string unpacked(std::string_view bytes, bool is_signed) {
  const unsigned sign = is_signed ? 8 : 0;
  std::string numbers(2 * bytes.size(), '\0');
  for (size_t i = 0; i < numbers.size(); ++i) {
    const unsigned nibble = static_cast<unsigned char>(bytes[i / 2]) >> (i % 2 * 4) & 15U;
    numbers[i] = static_cast<char>((nibble ^ sign) - sign);
  }
  return numbers;
}

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Nothing if the shape is negative or overflows.
std::optional<int64_t> claimed_bytes(DType dtype, Ints shape) {
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

// So that a model's bytes and its tensors together take little more than either.
void discard_all_but_name(const StoredTensor& stored, const ModelFile& file) {
  const size_t name = stored.name.empty() ? 0 : stored.name.data() - stored.message.data();
  file.discard(stored.message.substr(0, name));
  file.discard(stored.message.substr(name + stored.name.size()));
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

}  // namespace

StoredType type_of(const StoredTensor& stored) {
  TensorFields fields = parse_fields(stored.message);
  return {fields.element_type, std::move(fields.shape)};
}

Weights::Weights(const fs::path& model, const ModelFile& file, Allowance& allowance)
    : model_(fs::absolute(model)), file_(file), allowance_(allowance) {
  allowance_.add_file(file.version().size);
}

Weights::Weights(std::span<const od_bytes> others, const ModelFile& file, Allowance& allowance)
    : file_(file), allowance_(allowance) {
  allowance_.add_file(file.view().size());
  for (const od_bytes& other : others) {
    const std::string_view bytes(static_cast<const char*>(other.data), other.size);
    if (!in_memory_.emplace(fs::path(other.name).lexically_normal(), bytes).second)
      fail(OD_INVALID_ARGUMENT, "two files are named ", quote(other.name));
    allowance_.add_file(other.size);
  }
}

Weights::Decoded Weights::decode(const StoredTensor& stored) const {
  const TensorFields fields = parse_fields(stored.message);
  const DType dtype = holder_for(fields.element_type);
  const bool has_4_bits = is_4_bit(fields.element_type);
  const std::optional<int64_t> held = claimed_bytes(dtype, fields.shape);
  if (!held) fail(OD_BAD_FILE, "no tensor can have shape ", fields.shape);
  const int64_t needed = has_4_bits ? ceil_div(*held, 2) : *held;

  const auto admit = [&](uint64_t size) {
    if (size != static_cast<uint64_t>(needed)) {
      fail(OD_BAD_FILE, has_4_bits ? "4-bit" : name_of(dtype), ' ', fields.shape, " takes ", needed,
           " bytes, but the file has ", size, " for it");
    }
    // Many tensors may name the same external bytes, and a function's are read at each call.
    if (!allowance_.take(Allowance::kDecoding, static_cast<double>(size))) {
      fail(OD_UNSUPPORTED, "the tensors take more than ", Allowance::kWords);
    }
  };
  const auto tensor_of = [&](std::string_view bytes) {
    if (dtype == DType::kBool &&
        std::ranges::any_of(bytes, [](unsigned char byte) { return byte > 1; })) {
      fail(OD_BAD_FILE, "a bool is neither 0 nor 1");
    }
    const std::string nibbles = has_4_bits ? unpacked(bytes, dtype == DType::kInt8) : "";
    return Decoded{array(dtype, fields.shape, has_4_bits ? nibbles.data() : bytes.data()),
                   has_4_bits};
  };
  const auto from_model = [&](std::string_view bytes) {
    admit(bytes.size());
    Decoded tensor = tensor_of(bytes);
    if (stored.is_decoded_once) discard_all_but_name(stored, file_);
    return tensor;
  };
  const auto length_within = [&](uint64_t size) {
    const uint64_t length = fields.length.value_or(needed);
    if (fields.offset > size || length > size - fields.offset) {
      fail(OD_BAD_FILE, length, " bytes at offset ", fields.offset, " go past its end, at ", size);
    }
    admit(length);
    return length;
  };
  const auto from_file = [&] {
    if (model_.empty()) {
      const std::string_view bytes = find_in_memory(fields.location);
      const uint64_t length = length_within(bytes.size());
      return tensor_of(bytes.substr(fields.offset, length));
    }
    const fs::path path = locate(fields.location);
    const InputFile file(path);
    const uint64_t size = file.version().size;
    const auto [first, is_new] = external_files_.emplace(path, file.version());
    first->second.require_same(file.version());
    if (is_new) {
      allowance_.add_file(size);
      file.version().settle();
    }
    return tensor_of(file.read(fields.offset, length_within(size)).view());
  };

  if (fields.external) {
    return within([&] { return text("external data ", quote(fields.location)); }, from_file);
  }
  if (fields.raw) {
    const std::optional<FileBytes> left = file_.read_if_left(*fields.raw);
    return from_model(left ? left->view() : *fields.raw);
  }
  if (dtype == DType::kFloat32) return from_model(bytes_of(fields.floats));
  if (dtype == DType::kFloat64) return from_model(bytes_of(fields.doubles));
  return from_model(narrowed(fields.integers, size_of(dtype)));
}

void Weights::require_files_unchanged() const {
  if (external_files_.empty()) return;  // each read of the model itself was checked
  file_.version().require_same(FileVersion::of(model_));
  for (const auto& file : external_files_) {
    within([&] { return text("external data ", quote(file.first.filename().native())); },
           [&] { file.second.require_same(FileVersion::of(file.first)); });
  }
}

std::string_view Weights::find_in_memory(const fs::path& location) const {
  const auto found = in_memory_.find(location.lexically_normal());
  if (found == in_memory_.end())
    fail(OD_NOT_FOUND, "the model is in memory, so give this file with it, under that name");
  return found->second;
}

fs::path Weights::locate(const fs::path& location) const {
  const auto refuse = [] { fail(OD_BAD_FILE, "it lies outside the model's folder"); };
  if (location.empty()) fail(OD_BAD_FILE, "it names no file");
  if (location.is_absolute() || *location.lexically_normal().begin() == "..") refuse();
  std::error_code error;
  fs::path file = fs::canonical(model_.parent_path() / location, error);
  if (error) fail(OD_BAD_FILE, "cannot read it: ", error.message());
  // In a download cache the model and its data are links to two files of another folder.
  if (!is_inside(file, fs::canonical(model_.parent_path())) &&
      !is_inside(file, fs::canonical(model_).parent_path())) {
    refuse();
  }
  return file;
}

}  // namespace opdock::onnx
