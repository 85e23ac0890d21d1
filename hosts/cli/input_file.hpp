// Reading a file that another process may be writing. Errors leave out the path.
#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <memory>
#include <string>

namespace opdock::cli {

// A regular file, from start to end. Nothing is allocated for a size that the file only claims.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  int64_t left() const { return opened_.st_size - std::ssize(start_); }
  std::string read(int64_t size);
  // Throws unless these bytes and the earlier ones are all of one version of the file.
  void read_rest(char* target);

 private:
  void fill(char* target, int64_t size);
  void expect(std::string_view bytes);

  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  struct stat opened_ {};
  int64_t offset_ = 0;
  std::string start_;  // what `read` has given
};

// Of one version of a regular file, or all that comes through a pipe.
std::string read_whole_file(const std::string& path);

}  // namespace opdock::cli
