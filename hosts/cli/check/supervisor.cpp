#include "cli/check/supervisor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>

namespace opdock::cli::checker {
namespace {

// A message is its kind and two strings, each ended by a zero. The other kinds are Outcome's.
constexpr char kBegins = 'B';
constexpr char kAlwaysBegins = 'A';
constexpr char kRefused = 'R';
constexpr char kFinished = 'Z';

// A group is abandoned after this many crashes, or one hang: the rest would mostly do the same.
constexpr int kMostCrashes = 3;

bool matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), FNM_LEADING_DIR) == 0;
  });
}

[[noreturn]] void fail_to(const char* what) {
  fail(OD_FAILED, "cannot ", what, ": ", std::generic_category().message(errno));
}

}  // namespace

void Runner::send(char kind, std::string_view first, std::string_view second) const {
  const std::string message = text(kind, first, '\0', second, '\0');
  for (size_t sent = 0; sent < message.size();) {
    const ssize_t count = write(pipe_, message.data() + sent, message.size() - sent);
    if (count < 0 && errno != EINTR) _exit(1);
    sent += std::max<ssize_t>(count, 0);
  }
}

void Runner::run(const std::string& group, const std::string& name,
                 const std::function<Marks()>& body) {
  const std::string path = text(group, '/', name);
  if ((!options_.only.empty() && !matches(options_.only, path)) || matches(options_.skip, path) ||
      ++seen_ <= done_ || abandoned_.contains(group)) {
    return;
  }
  send(kBegins, group, text(seen_, ' ', path));
  try {
    std::string marks;
    for (const std::string& mark : body()) marks += mark + ',';
    send(static_cast<char>(marks.empty() ? Outcome::Kind::kDeclined : Outcome::Kind::kPassed),
         marks);
  } catch (const std::exception& error) {
    send(static_cast<char>(Outcome::Kind::kFailed), error.what());
  }
}

void Runner::run_always(const std::string& name, const std::function<void()>& body) {
  send(kAlwaysBegins, kLifeGroup, text(kLifeGroup, '/', name));
  body();
}

void Runner::note(const std::string& words) const {
  send(static_cast<char>(Outcome::Kind::kNote), words);
}

class Supervisor {
 public:
  Supervisor(const Options& options, const std::function<void(const Outcome&)>& record)
      : runner_(options), record_(record) {}

  // Runs one child to its end. Returns whether another is needed.
  bool run_child(const std::function<void(Runner&)>& suite) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to("make a pipe");
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) fail_to("start a process");
    if (child == 0) be_child(ends[1], suite);
    close(ends[1]);
    current_ = {Outcome::Kind::kFailed, kLifeGroup, text(kLifeGroup, "/load"), ""};
    resumable_ = false;
    const bool hung = !listen(ends[0]);
    close(ends[0]);
    kill(child, SIGKILL);  // one that is dying already keeps its own status
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (refusal_) fail(OD_FAILED, *refusal_);
    if (finished_) return false;

    current_.kind = Outcome::Kind::kFailed;
    current_.detail =
        hung ? fmt::format("it hung: no answer in {} s", runner_.options_.timeout_seconds)
        : WIFSIGNALED(status) ? text("it crashed: ", strsignal(WTERMSIG(status)))
                              : text("it ended the process, with status ", WEXITSTATUS(status));
    record_(current_);
    if (resumable_ && (hung || ++crashes_[current_.group] == kMostCrashes)) {
      runner_.abandoned_.insert(current_.group);
      record_({Outcome::Kind::kNote, "", "",
               text(current_.group, ": its other cases were left out, as it ",
                    hung ? "hung" : "kept crashing")});
    }
    return resumable_;
  }

 private:
  [[noreturn]] void be_child(int pipe, const std::function<void(Runner&)>& suite) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // what a plugin prints must not spoil the report
    runner_.pipe_ = pipe;
    try {
      suite(runner_);
      std::fflush(nullptr);
      runner_.send(kFinished, "");
    } catch (const std::exception& error) {
      runner_.send(kRefused, error.what());
    }
    _exit(0);
  }

  // Returns false if the child is silent for too long.
  bool listen(int pipe) {
    const auto patience = static_cast<int>(std::min(runner_.options_.timeout_seconds * 1e3, 2e9));
    std::string pending;
    std::array<char, 65536> chunk{};
    while (!finished_) {
      pollfd watched{pipe, POLLIN, 0};
      const int ready = poll(&watched, 1, patience);
      if (ready == 0) return false;
      const ssize_t count = ready < 0 ? -1 : read(pipe, chunk.data(), chunk.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) break;
      pending.append(chunk.data(), count);
      while (true) {
        const size_t middle = pending.find('\0');
        const size_t end = middle == std::string::npos ? middle : pending.find('\0', middle + 1);
        if (end == std::string::npos) break;
        hear(pending[0], &pending[1], &pending[middle + 1]);
        pending.erase(0, end + 1);
      }
    }
    return true;
  }

  void hear(char kind, const std::string& first, const std::string& second) {
    if (kind == kBegins || kind == kAlwaysBegins) {
      resumable_ = kind == kBegins;
      if (resumable_) runner_.done_ = std::stoll(second);
      current_.group = first;
      current_.name = resumable_ ? second.substr(second.find(' ') + 1) : second;
    } else if (kind == kRefused) {
      refusal_ = first;
    } else if (kind == kFinished) {
      finished_ = true;
    } else {
      record_({static_cast<Outcome::Kind>(kind), current_.group, current_.name, first});
    }
  }

  Runner runner_;
  const std::function<void(const Outcome&)>& record_;
  Outcome current_{};
  bool resumable_ = false;
  bool finished_ = false;
  std::optional<std::string> refusal_;
  std::map<std::string, int> crashes_;
};

void supervise(const Options& options, const std::function<void(Runner&)>& suite,
               const std::function<void(const Outcome&)>& record) {
  Supervisor supervisor(options, record);
  while (supervisor.run_child(suite)) {
  }
}

}  // namespace opdock::cli::checker
