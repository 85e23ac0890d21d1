// A progress bar on standard error, if that is a terminal.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace opdock::cli::tune {

class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { draw(""); }

  // The bar never goes back, though the work may turn out to be more than it seemed.
  void show(double fraction, size_t tried, size_t kept) {
    constexpr int kWidth = 24;
    fraction_ = std::clamp(fraction, fraction_, 1.0);
    draw(fmt::format("[{:{}}] {:3.0f}%  {} tried, {} kept",
                     std::string(static_cast<size_t>(fraction_ * kWidth), '#'), kWidth,
                     100 * fraction_, tried, kept));
  }

 private:
  void draw(const std::string& line) const {
    if (is_terminal_) static_cast<void>(std::fprintf(stderr, "\r%s\x1b[K", line.c_str()));
  }

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  double fraction_ = 0;
};

}  // namespace opdock::cli::tune
