// Writing several files into one folder, all or nothing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace opdock::cli {

// Files wait in a hidden folder inside the real one until commit. Without a commit that succeeds,
// the destructor leaves everything as it was.
class OutputDir {
 public:
  explicit OutputDir(std::filesystem::path folder) : folder_(std::move(folder)) {}
  OutputDir(const OutputDir&) = delete;
  OutputDir& operator=(const OutputDir&) = delete;
  ~OutputDir();

  // Returns the path that the file will have. `name` may be anything: it stays inside the folder,
  // and different names give different files.
  std::filesystem::path add(std::string_view name, std::string_view extension,
                            std::string_view contents);
  // As `add`, with the very name that the file will have.
  std::filesystem::path add_file(std::string name, std::string_view contents);
  void commit();

 private:
  struct File {
    std::string name;
    bool displaced_another = false;
    bool placed = false;
  };

  void make_staging();

  std::filesystem::path folder_;
  std::filesystem::path staging_;
  std::vector<std::filesystem::path> created_;  // the folder and its parents, innermost first
  std::vector<File> files_;
};

// One file, whole or not at all.
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace opdock::cli
