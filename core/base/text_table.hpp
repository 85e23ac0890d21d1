// Tables as text, for a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace opdock::core {

using TableRow = std::vector<std::string>;

// The columns from `first_number` on are flush right. Control characters become spaces.
std::string format_table(const std::vector<TableRow>& rows, size_t first_number);

// "11,689,512"
std::string with_commas(int64_t count);

}  // namespace opdock::core
