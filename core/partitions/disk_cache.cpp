#include "core/partitions/disk_cache.hpp"

#include <filesystem>

#include "core/base/file.hpp"
#include "opdock/cpp/error.hpp"

namespace opdock::core {
namespace {

size_t digest_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

}  // namespace

CacheEntry::CacheEntry(const std::string& folder, std::string_view plugin, std::string_view recipe)
    : folder_(folder),
      path_(text(folder, '/', plugin, '-', digest_of(recipe), ".partition")),
      recipe_(recipe) {}

// The file is this line, the recipe, and the bytes.
std::string CacheEntry::header(std::string_view bytes) const {
  return text("opdock partition ", recipe_.size(), ' ', bytes.size(), ' ', digest_of(bytes), '\n');
}

std::optional<std::string> CacheEntry::read() const {
  std::string contents;
  try {
    const InputFile file(path_);
    contents.resize(file.size());
    file.peek(0, std::as_writable_bytes(std::span(contents)));
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::string_view whole = contents;
  const size_t line = whole.find('\n') + 1;
  if (whole.substr(line, recipe_.size()) != recipe_ ||
      whole.substr(0, line) != header(whole.substr(line + recipe_.size()))) {
    return std::nullopt;
  }
  contents.erase(0, line + recipe_.size());
  return contents;
}

void CacheEntry::write(std::string_view bytes) const {
  std::error_code reported_by_the_file;
  std::filesystem::create_directories(folder_, reported_by_the_file);
  AtomicFile file(path_);
  file.write(header(bytes));
  file.write(recipe_);
  file.write(bytes);
  file.commit();
}

}  // namespace opdock::core
