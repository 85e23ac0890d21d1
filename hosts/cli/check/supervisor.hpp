// Runs cases in a child process, and goes on in a new one after a crash or a hang.
#pragma once

#include <functional>
#include <set>

#include "cli/check/check.hpp"

namespace opdock::cli::checker {

// What a case has shown to work, such as "dtype float32". A case that gives none was declined.
using Marks = std::set<std::string>;

struct Outcome {
  enum class Kind : char { kPassed = 'p', kDeclined = 'd', kFailed = 'f', kNote = 'n' };
  Kind kind;
  std::string group;  // a line of the coverage table
  std::string name;
  std::string detail;  // the marks, each ended by a comma, or else what went wrong
};

// The child's side. It must be given the same cases in the same order in every process.
class Runner {
 public:
  // Runs the case GROUP/NAME, unless it is filtered out or has run. An exception fails it.
  void run(const std::string& group, const std::string& name, const std::function<Marks()>& body);
  // For what all cases need: it runs in every process, and nothing runs after it has crashed.
  void run_always(const std::string& name, const std::function<void()>& body);
  // Tells the user what is not checked, and why.
  void note(const std::string& words) const;

 private:
  friend class Supervisor;
  explicit Runner(const Options& options) : options_(options) {}
  void send(char kind, std::string_view first, std::string_view second = "") const;

  const Options& options_;
  int pipe_ = -1;
  int64_t done_ = 0;  // by earlier processes
  int64_t seen_ = 0;
  std::set<std::string> abandoned_;  // groups
};

// The group of the steps given to run_always.
inline constexpr const char* kLifeGroup = "plugin";

// An exception that leaves `suite` is thrown again here.
void supervise(const Options& options, const std::function<void(Runner&)>& suite,
               const std::function<void(const Outcome&)>& record);

}  // namespace opdock::cli::checker
