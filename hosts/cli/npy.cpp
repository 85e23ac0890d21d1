#include "cli/npy.hpp"

#include <bit>
#include <charconv>

#include "cli/input_file.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::npy {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kAlignment = 64;
constexpr uint32_t kLongestHeader = UINT16_MAX;

// "f4" for float32. Empty for bfloat16, which NumPy lacks.
std::string code_of(DType dtype) {
  if (dtype == DType::kBFloat16) return "";
  const char kind = is_float(dtype)              ? 'f'
                    : is_signed_integer(dtype)   ? 'i'
                    : is_unsigned_integer(dtype) ? 'u'
                                                 : 'b';
  return text(kind, size_of(dtype));
}

// The Python dict that describes the array.
class Header {
 public:
  explicit Header(std::string_view source) : rest_(source) {
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr" && !dtype) {
        read_dtype();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape" && !shape) {
        read_shape();
      } else {
        refuse();
      }
      accept(",");
    }
    if (!dtype || !fortran_order || !shape) refuse();
  }

  std::optional<DType> dtype;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  bool big_endian = false;

 private:
  [[noreturn]] static void refuse() { fail(OD_BAD_FILE, "its header is damaged"); }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string_view string() {
    const bool single = accept("'");
    if (!single) expect("\"");
    const size_t end = rest_.find(single ? '\'' : '"');
    if (end == std::string_view::npos) refuse();
    const std::string_view contents = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return contents;
  }

  void read_dtype() {
    if (accept("[")) fail(OD_UNSUPPORTED, "arrays of records are not supported");
    const std::string_view given = string();
    big_endian = given.starts_with('>');
    const std::string_view code = given.substr(given.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const NamedDType& entry : kDTypes) {
      if (!code.empty() && code == code_of(entry.dtype)) dtype = entry.dtype;
    }
    if (!dtype) {
      fail(OD_UNSUPPORTED, "dtype '", given,
           "' is not supported; bool, integers and floats of up to 64 bits are");
    }
  }

  void read_shape() {
    expect("(");
    shape.emplace();
    while (!accept(")")) {
      int64_t& extent = shape->emplace_back();
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) refuse();
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote it
      accept(",");
    }
  }

  std::string_view rest_;
};

Header read_header(cli::InputFile& input) {
  const std::string magic = input.read(std::min(std::ssize(kMagic), input.left()));
  if (magic.starts_with("PK\3\4")) {
    fail(OD_BAD_FILE, "it is an archive, such as .npz; save the one array with numpy.save");
  }
  if (magic != kMagic) fail(OD_BAD_FILE, "it is not a .npy file");
  const int version = static_cast<unsigned char>(input.read(2)[0]);
  if (version < 1 || version > 3) {
    fail(OD_UNSUPPORTED, "it is of version ", version, ", but only 1 to 3 are supported");
  }
  uint32_t length = 0;
  input.read(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof(length));
  if (length > kLongestHeader) {
    fail(OD_BAD_FILE, "its header has more than ", kLongestHeader, " bytes");
  }
  return Header(input.read(length));
}

Tensor read_array(cli::InputFile input) {
  const Header header = read_header(input);
  const int64_t size = size_of(*header.dtype);
  Shape shape = *header.shape;
  const int64_t bytes = checked_product(element_count(shape), size);
  if (bytes != input.left()) {
    fail(OD_BAD_FILE, name_of(*header.dtype), ' ', shape, " takes ", bytes,
         " bytes, but the file has ", input.left());
  }
  if (bytes == 0) return zeros(shape, *header.dtype);

  // The file is read straight into the tensor.
  if (*header.fortran_order) std::ranges::reverse(shape);
  const Tensor tensor = zeros(shape, *header.dtype);
  const od_operand memory = tensor.expose();
  char* data = static_cast<char*>(memory.buffer) + memory.offset;
  input.read_rest(data);
  for (int64_t at = 0; header.big_endian && at < bytes; at += size) {
    std::reverse(data + at, data + at + size);
  }
  if (header.dtype == DType::kBool) {
    std::transform(data, data + bytes, data, [](char byte) { return byte != 0; });
  }
  return *header.fortran_order ? transpose(tensor).to_layout("plain") : tensor;
}

}  // namespace

Tensor read(const std::string& path) {
  try {
    return read_array(cli::InputFile(path));
  } catch (const Error& error) {
    fail(error.code(), path, ": ", error.what());
  }
}

std::string encode(const Tensor& tensor) {
  const DescView desc = tensor.desc();
  const std::string code = code_of(desc.dtype());
  if (code.empty()) fail(OD_UNSUPPORTED, "a .npy file cannot hold ", name_of(desc.dtype()));
  std::string header =
      text("{'descr': '", size_of(desc.dtype()) == 1 ? '|' : '<', code,
           "', 'fortran_order': False, 'shape': ",
           desc.rank() == 1 ? text('(', desc.extent(0), ",)") : text(desc.shape()), ", }");
  constexpr size_t kPrefix = kMagic.size() + 4;
  header.append(kAlignment - 1 - (kPrefix + header.size()) % kAlignment, ' ');
  header += '\n';
  if (header.size() > kLongestHeader) {
    fail(OD_UNSUPPORTED, "a .npy file cannot hold ", desc.rank(), " axes");
  }
  std::string file = text(kMagic, '\1', '\0', static_cast<char>(header.size() & 0xffU),
                          static_cast<char>(header.size() >> 8U), header);
  const size_t start = file.size();
  file.resize(start + desc.bytes());
  tensor.read(std::as_writable_bytes(std::span(file).subspan(start)));
  return file;
}

}  // namespace opdock::npy
