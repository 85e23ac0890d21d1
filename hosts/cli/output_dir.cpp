#include "cli/output_dir.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "cli/words.hpp"

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestFileName = 255;

void check_write(const std::error_code& error, const fs::path& path) {
  if (error) fail(OD_FAILED, "cannot write ", path.string(), ": ", error.message());
}

std::error_code last_error() { return {errno, std::generic_category()}; }

// Escaping "%" too keeps names apart, and leaves "%~" free to mark one that was cut.
std::string file_name(std::string_view name, std::string_view extension, size_t index) {
  std::string stem;
  while (!name.empty()) {
    const size_t size = name.substr(0, 1).find_first_of("/\\%") == 0 ? 0 : printable_start(name);
    stem += size > 0 ? std::string(name.substr(0, size))
                     : fmt::format("%{:02X}", static_cast<unsigned char>(name[0]));
    name.remove_prefix(std::max<size_t>(size, 1));
  }
  const size_t room = kLongestFileName - extension.size();
  if (stem.size() <= room) return text(stem, extension);
  const std::string mark = text("%~", index);
  size_t end = room - mark.size();
  while (printable_start(std::string_view(stem).substr(end)) == 0) --end;  // within a character
  return text(stem.substr(0, end), mark, extension);
}

// It must be new, which catches two names that this file system takes for one.
std::error_code write_new_file(const fs::path& path, std::string_view contents) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wbx"), std::fclose);
  const bool written =
      file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
  return written ? std::error_code() : last_error();
}

}  // namespace

OutputDir::~OutputDir() {
  std::error_code error;
  bool restored = true;
  for (const File& file : files_) {
    if (file.displaced_another) {
      fs::rename(staging_ / "old" / file.name, folder_ / file.name, error);
      restored = restored && !error;
    } else if (file.placed) {
      fs::remove(folder_ / file.name, error);
    }
  }
  // An old file that could not go back is better hidden than lost.
  if (restored && !staging_.empty()) fs::remove_all(staging_, error);
  for (const fs::path& folder : created_) fs::remove(folder, error);  // only if empty
}

void OutputDir::make_staging() {
  std::error_code error;
  for (fs::path path = folder_;
       !path.empty() && fs::symlink_status(path, error).type() == fs::file_type::not_found;
       path = path.parent_path()) {
    // "missing/../kept" is not found now, but will name a folder that is not ours.
    if (!fs::exists(path.lexically_normal(), error)) created_.push_back(path);
  }
  fs::create_directories(folder_, error);
  check_write(error, folder_);
  std::string pattern = folder_ / ".opdock-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) check_write(last_error(), folder_);
  staging_ = pattern;
  for (const char* part : {"new", "old"}) {
    fs::create_directory(staging_ / part, error);
    check_write(error, folder_);
  }
}

fs::path OutputDir::add(std::string_view name, std::string_view extension,
                        std::string_view contents) {
  return add_file(file_name(name, extension, files_.size()), contents);
}

fs::path OutputDir::add_file(std::string name, std::string_view contents) {
  if (staging_.empty()) make_staging();
  const File& file = files_.emplace_back(File{std::move(name)});
  check_write(write_new_file(staging_ / "new" / file.name, contents), folder_ / file.name);
  return folder_ / file.name;
}

void OutputDir::commit() {
  for (File& file : files_) {
    const fs::path target = folder_ / file.name;
    std::error_code error;
    // A link is replaced, never followed.
    const fs::file_status present = fs::symlink_status(target, error);
    if (fs::is_directory(present)) {
      check_write(std::make_error_code(std::errc::is_a_directory), target);
    }
    // Nothing can fail after the last file, so that one needs no way back.
    if (fs::exists(present) && &file != &files_.back()) {
      // With a second name, where the file system has those, a kill finds it still in its place.
      const fs::path kept = staging_ / "old" / file.name;
      fs::create_hard_link(target, kept, error);
      if (error) fs::rename(target, kept, error);
      check_write(error, target);
      file.displaced_another = true;
    }
    fs::rename(staging_ / "new" / file.name, target, error);
    check_write(error, target);
    file.placed = true;
  }
  files_.clear();
  created_.clear();
}

void write_file(const fs::path& path, std::string_view contents) {
  OutputDir folder(path.has_parent_path() ? path.parent_path() : ".");
  folder.add_file(path.filename(), contents);
  folder.commit();
}

}  // namespace opdock::cli
