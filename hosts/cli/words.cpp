#include "cli/words.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>

namespace opdock::cli {
namespace {

// In the largest of the units that leaves a figure of about 1 or more.
std::string scaled(double figure, double step, const std::array<std::string_view, 4>& units) {
  size_t unit = 0;
  for (; figure >= 999.5 && unit + 1 < units.size(); ++unit) figure /= step;
  return fmt::format("{:.{}f} {}", figure, unit == 0 || figure >= 99.95 ? 0 : 1, units[unit]);
}

}  // namespace

size_t printable_start(std::string_view words) {
  const auto byte = [&](size_t at) -> unsigned char { return at < words.size() ? words[at] : 0; };
  const int size = std::countl_one(byte(0));
  if (size == 0) return byte(0) >= 0x20 && byte(0) != 0x7f ? 1 : 0;
  if (size == 1 || size > 4) return 0;
  uint32_t code = byte(0) & 0x7fU >> size;
  for (int i = 1; i < size; ++i) {
    if (std::countl_one(byte(i)) != 1) return 0;
    code = code << 6U | (byte(i) & 0x3fU);
  }
  // Below these lie the C1 controls, and longer spellings of shorter characters.
  constexpr std::array<uint32_t, 3> kLeast{0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLeast[size - 2] && code <= 0x10ffff && !is_surrogate ? size : 0;
}

std::string printable(std::string_view words, bool keep_lines) {
  std::string safe;
  while (!words.empty()) {
    const size_t size = keep_lines && words[0] == '\n' ? 1 : printable_start(words);
    safe += size > 0 ? std::string(words.substr(0, size))
                     : fmt::format("\\x{:02x}", static_cast<unsigned char>(words[0]));
    words.remove_prefix(std::max<size_t>(size, 1));
  }
  return safe;
}

void print_topic(std::string_view topic, const std::vector<std::string>& lines) {
  for (const std::string& line : lines)
    print_line(fmt::format("{:12}  {}", std::exchange(topic, ""), line));
}

std::vector<std::string> wrapped(const std::vector<std::string>& items) {
  constexpr size_t kWidth = 84;
  std::vector<std::string> lines;
  for (const std::string& item : items) {
    if (!lines.empty()) lines.back() += ',';
    if (lines.empty() || lines.back().size() + item.size() >= kWidth) {
      lines.push_back(item);
    } else {
      lines.back() += ' ' + item;
    }
  }
  return lines;
}

void print_warning(void* /*state*/, const char* message) {
  try {
    fmt::print(stderr, "opdock: warning: {}\n", printable(message, true));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to say so
  }
}

void print_line(std::string_view line) {
  fmt::print("{}\n", printable(line.substr(0, line.find_last_not_of(' ') + 1)));
}

std::string shape_words(Ints shape) {
  std::string words;
  for (const int64_t extent : shape) {
    words += text(words.empty() ? "" : "x", extent == OD_UNKNOWN ? "?" : text(extent));
  }
  return shape.empty() ? "scalar" : words;
}

std::string bytes_words(int64_t bytes) {
  return scaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB"});
}

std::string time_words(double nanoseconds) {
  return scaled(nanoseconds, 1000, {"ns", "us", "ms", "s"});
}

std::string count_words(int64_t count, std::string_view noun) {
  return text(count, ' ', noun, count == 1 ? "" : "s");
}

// float32 and the CPU go without saying, as does the layout of a scalar or a list.
std::string operand_words(const Value& operand) {
  const std::string& dtype = operand["dtype"].string();
  const std::string& device = operand["device"].string();
  const Shape& shape = operand["shape"].ints();
  return text(dtype == "float32" ? "" : dtype + ' ', shape_words(shape),
              shape.size() < 2 ? "" : ' ' + operand["layout"].string(),
              device == "cpu" ? "" : " on " + device);
}

std::string kernel_words(const Value& choice) {
  const std::string& kernel = choice["kernel"].string();
  return text(choice["backend"].string(), kernel.empty() ? "" : "/", kernel);
}

}  // namespace opdock::cli
