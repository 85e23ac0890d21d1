#include "core/streams/push/fingerprint.hpp"

#include <cmath>
#include <sstream>

#include "opdock/cpp/error.hpp"

namespace opdock::core {
namespace {

constexpr double kSumResolution = 1e-9;

}  // namespace

std::string Fingerprint::words() const {
  return text(OPDOCK_VERSION, ' ', exact, ' ', fixed_inputs, ' ',
              std::llround(constants / kSumResolution));
}

bool Fingerprint::contradicts(const std::string& words) const {
  std::istringstream fields(words);
  fields.imbue(std::locale::classic());
  std::string release;
  Fingerprint other;
  fields >> release >> other.exact >> other.fixed_inputs >> other.constants;
  if (release != OPDOCK_VERSION) return false;
  const double error = std::abs(other.constants * kSumResolution - constants);
  return other.exact != exact ||
         (other.fixed_inputs == fixed_inputs && error > std::sqrt(variance) + 2 * kSumResolution);
}

}  // namespace opdock::core
