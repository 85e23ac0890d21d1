#include "core/base/text_table.hpp"

#include <algorithm>

namespace opdock::core {
namespace {

// Continuation bytes of UTF-8 take no column.
size_t width_of(const std::string& cell) {
  return std::ranges::count_if(cell, [](unsigned char c) { return (c & 0xc0U) != 0x80U; });
}

}  // namespace

std::string format_table(const std::vector<TableRow>& rows, size_t first_number) {
  std::vector<size_t> widths(rows.front().size());
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string table;
  for (const TableRow& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string gap(widths[i] - width_of(row[i]), ' ');
      line.append(i < first_number ? row[i] : gap).append(i < first_number ? gap : row[i]) += "  ";
    }
    std::ranges::replace_if(
        line, [](unsigned char c) { return c < 0x20 || c == 0x7f; }, ' ');
    table.append(line, 0, line.find_last_not_of(' ') + 1) += '\n';
  }
  return table;
}

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

}  // namespace opdock::core
