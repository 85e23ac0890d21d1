// Telling which of two things is faster, on a machine whose speed keeps changing.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace opdock::cli::tune {

// Runs a contender for a moment, and gives its nanoseconds per call.
using Turn = std::function<double()>;

struct Result {
  bool is_faster = false;  // the challenger, measurably
  double holder_ns = 0;    // medians
  double challenger_ns = 0;
};

// The two take turns, so that drift and bursts of noise hit both alike, and each pair of turns is a
// vote. This is a sequential sign test: a clear case ends early, and a challenger that wins only
// half of the votes gets through about once in a hundred races.
inline Result race(const Turn& holder, const Turn& challenger) {
  constexpr double kLeastGain = 0.01;
  constexpr int kWinsNeeded = 8;  // and two more for each loss
  constexpr int kMostLosses = 5;
  std::vector<double> held;
  std::vector<double> challenged;
  int wins = 0;
  int losses = 0;
  const auto has_won = [&] { return wins >= kWinsNeeded + 2 * losses; };
  while (!has_won() && losses <= kMostLosses && losses < wins + 3) {
    const bool holder_starts = held.size() % 2 == 0;
    if (holder_starts) held.push_back(holder());
    challenged.push_back(challenger());
    if (!holder_starts) held.push_back(holder());
    ++(challenged.back() < held.back() * (1 - kLeastGain) ? wins : losses);
  }
  std::ranges::sort(held);
  std::ranges::sort(challenged);
  return {has_won(), held[held.size() / 2], challenged[held.size() / 2]};
}

}  // namespace opdock::cli::tune
