#include "cli/words.hpp"

#include <fmt/core.h>

#include <array>

namespace opdock::cli {
namespace {

// In the largest of the units that leaves a figure of about 1 or more.
std::string scaled(double figure, double step, const std::array<std::string_view, 4>& units) {
  size_t unit = 0;
  for (; figure >= 999.5 && unit + 1 < units.size(); ++unit) figure /= step;
  return fmt::format("{:.{}f} {}", figure, unit == 0 || figure >= 99.95 ? 0 : 1, units[unit]);
}

}  // namespace

std::string printable(std::string_view words, bool keep_lines) {
  std::string safe;
  for (const char c : words) {
    const auto code = static_cast<unsigned char>(c);
    const bool is_control = (code < 0x20 || code == 0x7f) && !(keep_lines && c == '\n');
    safe += is_control ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  return safe;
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
