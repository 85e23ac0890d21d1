// Graphviz: its strings, and its program.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace opdock::cli {

// A quoted label that shows each line that is not empty as the text it is. Long ones are cut.
std::string dot_label(const std::vector<std::string>& lines);

// Throws UsageError unless the extension is one that write_picture knows.
void check_picture_name(const std::filesystem::path& file);

// Writes `source` itself to a .dot or .gv file; to a .svg, .png or .pdf, what `dot` makes of it.
void write_picture(const std::filesystem::path& file, const std::string& source);

}  // namespace opdock::cli
