#include "cli/command.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace opdock::test {

Json Outcome::json() const {
  if (status != 0) throw std::runtime_error(text("status ", status, ": ", err));
  return Json::parse(out);
}

::testing::AssertionResult Outcome::is(int expected_status, const Names& parts) const {
  const std::string& printed = status == 0 ? out : err;
  if (status != expected_status) {
    return ::testing::AssertionFailure() << "status " << status << ": " << printed;
  }
  for (const std::string& part : parts) {
    if (printed.find(part) == std::string::npos) {
      return ::testing::AssertionFailure() << "no \"" << part << "\" in: " << printed;
    }
  }
  return ::testing::AssertionSuccess();
}

Outcome execute(const std::string& program, const Names& arguments) {
  const TempDir streams;
  const std::string out = streams.write("out", "");
  const std::string err = streams.write("err", "");
  std::vector<char*> words{const_cast<char*>(program.c_str())};
#ifdef OPDOCK_EMULATOR
  words.insert(words.begin(), const_cast<char*>(OPDOCK_EMULATOR));
#endif
  for (const std::string& word : arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const char* options = std::getenv("ASAN_OPTIONS");
  std::string setting = text("ASAN_OPTIONS=", options != nullptr ? options : "");
  const std::array<char*, 2> environment{setting.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 2, err.c_str(), O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child) {
    throw std::runtime_error("cannot run " + program);
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents_of(out), contents_of(err)};
}

std::string contents_of(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

Names files_in(const std::string& folder) {
  Names names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Outcome CommandTest::opdock(Names arguments) const {
  if (!policy.empty()) {
    arguments.insert(arguments.end(), {"--policy", folder.write("policy.toml", policy)});
  }
  return execute(program, arguments);
}

bool CommandTest::is_loaded(std::string_view plugin) const {
  return std::ranges::any_of(session.runtime.report("plugins").items(), [&](const Value& entry) {
    return entry["name"].string() == plugin && entry["status"].string() == "loaded";
  });
}

}  // namespace opdock::test
