// Mutations that keep a file's lengths true, so that most of them reach what lies inside.
#pragma once

#include <random>
#include <string>

namespace opdock::fuzz {

using Random = std::minstd_rand;

std::string mutate(std::string_view target, std::string contents, Random& random);

}  // namespace opdock::fuzz
