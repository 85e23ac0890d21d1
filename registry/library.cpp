#include "registry/library.hpp"

#include <link.h>

#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <filesystem>
#include <fstream>

#include "registry/foreign.hpp"

namespace opdock::registry {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEntryPoint = "opdock_plugin";

// The dynamic loader maps segments without checking that the file holds them, and the process then
// dies of SIGBUS.
void check_whole(const std::string& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) fail(OD_NOT_FOUND, "cannot read it: ", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(OD_BAD_FILE, "cannot read it: ", std::generic_category().message(errno));
  const auto read = [&](auto& into, uintmax_t offset) {
    file.seekg(static_cast<std::streamoff>(offset));
    return static_cast<bool>(file.read(reinterpret_cast<char*>(&into), sizeof into));
  };

  ElfW(Ehdr) header{};
  if (!read(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    fail(OD_BAD_FILE, "it is not a shared library");
  }
  if (header.e_ident[EI_CLASS] != (sizeof(void*) == 8 ? ELFCLASS64 : ELFCLASS32)) {
    fail(OD_BAD_FILE, "it is a library for another architecture");
  }
  for (uintmax_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    if (!read(segment, header.e_phoff + i * sizeof segment) || segment.p_offset > size ||
        segment.p_filesz > size - segment.p_offset) {
      fail(OD_BAD_FILE, "the library is truncated");
    }
  }
}

}  // namespace

const od_plugin_def* open_plugin(const std::string& path) {
  check_whole(path);
  boost::dll::shared_library library;
  try {
    // Threads, destructors and exit handlers of a library can outlive any runtime.
    library.load(path, static_cast<boost::dll::load_mode::type>(boost::dll::load_mode::rtld_now |
                                                                RTLD_NODELETE));
  } catch (const std::system_error& error) {
    // Keep dlerror's words, without Boost's around them.
    std::string_view reason = error.what();
    constexpr std::string_view kMarker = "(dlerror: ";
    if (const size_t at = reason.find(kMarker); at != std::string_view::npos) {
      reason = reason.substr(at + kMarker.size());
      reason = reason.substr(0, reason.rfind(')'));
    }
    fail(OD_BAD_FILE, "it does not load: ", reason);
  }
  if (!library.has(kEntryPoint)) {
    fail(OD_BAD_FILE, "it is not an Opdock plugin: it does not export ", kEntryPoint);
  }
  return given(library.get<const od_plugin_def*()>(kEntryPoint)(), "its definition");
}

std::string bundled_plugin_folder() {
  return fs::weakly_canonical(fs::absolute(boost::dll::this_line_location())).parent_path() /
         "opdock";
}

}  // namespace opdock::registry
