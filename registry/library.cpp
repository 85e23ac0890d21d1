#include "registry/library.hpp"

#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <filesystem>

#include "os/os.hpp"
#include "registry/foreign.hpp"

namespace opdock::registry {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEntryPoint = "opdock_plugin";

void check_whole(const std::string& path) {
  std::error_code error;
  static_cast<void>(fs::file_size(path, error));
  if (error) fail(OD_NOT_FOUND, "cannot read it: ", error.message());
  const os::File file = os::File::open(path);
  if (!file) fail(OD_BAD_FILE, "cannot read it: ", os::last_error().message());
  if (const char* fault = os::fault_of_library(file)) fail(OD_BAD_FILE, fault);
}

}  // namespace

const od_plugin_def* open_plugin(const std::string& path) {
  check_whole(path);
  boost::dll::shared_library library;
  try {
    // Threads, destructors and exit handlers of a library can outlive any runtime.
    library.load(path, static_cast<boost::dll::load_mode::type>(os::lasting_library_mode()));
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

// opdock::embedded has a definition that takes the place of this one.
[[gnu::weak]] Entries linked_plugins() { return {}; }

std::string bundled_plugin_folder() {
  return fs::weakly_canonical(fs::absolute(boost::dll::this_line_location())).parent_path() /
         "opdock";
}

}  // namespace opdock::registry
