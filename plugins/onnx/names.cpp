#include "onnx/names.hpp"

#include <bit>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "opdock/cpp/error.hpp"

namespace opdock::onnx {
namespace {

struct Character {
  size_t bytes = 1;
  std::optional<char32_t> code{};  // nothing for a byte that starts no character
};

Character first_character(std::string_view words) {
  const auto lead = static_cast<unsigned char>(words[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return {1, lead};
  if (bytes == 1 || bytes > 4 || bytes > words.size()) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (const unsigned char next : words.substr(1, bytes - 1)) {
    if (std::countl_one(next) != 1) return {};
    code = code << 6U | (next & 0x3FU);
  }
  const char32_t least = bytes == 2 ? 0x80 : bytes == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < least || code > 0x10FFFF || is_surrogate) return {};
  return {bytes, code};
}

bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

}  // namespace

std::string printable(std::string_view words) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string safe;
  while (!words.empty()) {
    const Character character = first_character(words);
    const std::string_view bytes = words.substr(0, character.bytes);
    if (character.code && !is_control(*character.code)) {
      safe += bytes;
    } else {
      for (const unsigned char byte : bytes)
        safe += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    }
    words.remove_prefix(character.bytes);
  }
  return safe;
}

std::string as_utf8(std::string_view name) {
  std::string valid;
  while (!name.empty()) {
    const Character character = first_character(name);
    valid += character.code ? name.substr(0, character.bytes) : "\xEF\xBF\xBD";
    name.remove_prefix(character.bytes);
  }
  return valid;
}

void make_names_distinct(const std::vector<std::string*>& names) {
  std::unordered_set<std::string> taken;
  std::vector<std::string*> unfit;  // they wait, so that they take no other's own name
  for (std::string* name : names) {
    if (as_utf8(*name) != *name || !taken.insert(*name).second) unfit.push_back(name);
  }
  std::unordered_map<std::string, int64_t> repeats;
  for (std::string* name : unfit) {
    const std::string stem = *name = as_utf8(*name);
    while (!taken.insert(*name).second) *name = text(stem, '_', 2 + repeats[stem]++);
  }
}

}  // namespace opdock::onnx
