// What partitioners have saved, in a folder that processes may share.
#pragma once

#include <optional>
#include <string>

namespace opdock::core {

// The place for one recipe's bytes.
class CacheEntry {
 public:
  CacheEntry(const std::string& folder, std::string_view plugin, std::string_view recipe);

  // None if it is missing, damaged, or another recipe's.
  std::optional<std::string> read() const;
  // Whole or not at all. It makes the folder.
  void write(std::string_view bytes) const;

 private:
  std::string header(std::string_view bytes) const;

  std::string folder_;
  std::string path_;
  std::string_view recipe_;
};

}  // namespace opdock::core
