#include "cli/graphviz.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/output_dir.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

constexpr size_t kLongestLine = 64;

[[noreturn]] void cannot_run(int error) {
  fail(OD_FAILED, "cannot run Graphviz's `dot`: ", std::generic_category().message(error));
}

// A nameless file for one of a child's streams. Unlike a pipe, it never fills up.
class ChildFile {
 public:
  explicit ChildFile(std::string_view contents = "") {
    if (!file_ || std::fwrite(contents.data(), 1, contents.size(), file_.get()) < contents.size() ||
        std::fflush(file_.get()) != 0) {
      cannot_run(errno);
    }
    std::rewind(file_.get());
  }

  int descriptor() const { return fileno(file_.get()); }

  std::string contents() const {
    std::string all(std::max<off_t>(lseek(descriptor(), 0, SEEK_END), 0), '\0');
    if (pread(descriptor(), all.data(), all.size(), 0) != std::ssize(all)) cannot_run(errno);
    return all;
  }

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> file_{std::tmpfile(), std::fclose};
};

std::string render(const std::string& source, const std::string& format) {
  const std::array<ChildFile, 3> streams{ChildFile(source), ChildFile(), ChildFile()};
  std::string program = "dot";
  std::string option = "-T" + format;
  const std::array<char*, 3> words{program.data(), option.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i)
    posix_spawn_file_actions_adddup2(&actions, streams[i].descriptor(), i);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) {
    fail(OD_NOT_FOUND, "a .", format, " picture needs Graphviz's `dot`, which is not on the PATH; ",
         "install Graphviz, or ask for a .dot file");
  }
  if (error != 0) cannot_run(error);
  int status = 0;
  if (waitpid(child, &status, 0) != child) cannot_run(errno);
  std::string complaint = streams[STDERR_FILENO].contents();
  complaint.erase(complaint.find_last_not_of('\n') + 1);
  if (status != 0) {
    fail(OD_FAILED, "Graphviz's `dot` failed", complaint.empty() ? "" : ": ", complaint);
  }
  // Such as that it had to shrink a large picture.
  if (!complaint.empty()) std::fprintf(stderr, "opdock: %s\n", printable(complaint, true).c_str());
  return streams[STDOUT_FILENO].contents();
}

bool is_source(const std::filesystem::path& file) {
  return file.extension() == ".dot" || file.extension() == ".gv";
}

// The end of a path of names says the most.
std::string shortened(const std::string& line) {
  if (line.size() <= kLongestLine) return line;
  size_t start = line.size() - kLongestLine;
  while ((static_cast<unsigned char>(line[start]) & 0xc0U) == 0x80U) ++start;  // within a character
  return "..." + line.substr(start);
}

}  // namespace

std::string dot_label(const std::vector<std::string>& lines) {
  std::string label;
  for (const std::string& line : lines) {
    if (!label.empty() && !line.empty()) label += "\\n";
    for (const char c : printable(as_utf8(shortened(line)))) {
      if (c == '"' || c == '\\') label += '\\';
      label += c;
      if (c == '&') label += "amp;";  // labels may hold entities
    }
  }
  return '"' + label + '"';
}

void check_picture_name(const std::filesystem::path& file) {
  const std::string extension = file.extension();
  if (!is_source(file) && extension != ".svg" && extension != ".png" && extension != ".pdf") {
    throw UsageError(
        text("--graph: \"", file.string(), "\" must end in .dot, .gv, .svg, .png or .pdf"));
  }
}

void write_picture(const std::filesystem::path& file, const std::string& source) {
  write_file(file, is_source(file) ? source : render(source, file.extension().string().substr(1)));
}

}  // namespace opdock::cli
