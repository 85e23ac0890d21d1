// Sound files, through libsndfile.
#pragma once

#include "cli/sound.hpp"

namespace opdock::cli {

// Whether the path ends in .wav, in any letter case.
bool is_wav(const std::string& path);
// Errors start with the path.
Sound read_wav(const std::string& path);
// The contents of a file of 32-bit floats, so that nothing is clipped or rounded.
std::string encode_wav(const Sound& sound);

}  // namespace opdock::cli
