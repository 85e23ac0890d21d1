#include <cstdio>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Value& value) {
  if (value.kind() == OD_FLAG) return value.flag();
  if (value.kind() == OD_INT) return value.integer();
  if (value.kind() == OD_FLOAT) return value.real();
  if (value.kind() == OD_STRING) return value.string();
  if (value.kind() == OD_INTS) return value.ints();
  if (value.kind() == OD_FLOATS) return value.reals();
  if (value.is_none()) return nullptr;
  Json json = value.kind() == OD_MAP ? Json::object() : Json::array();
  for (const Value& item : value.items()) {
    (json.is_object() ? json[item.key()] : json.emplace_back()) = to_json(item);
  }
  return json;
}

}  // namespace

void print_json(const Value& report) {
  // A model's names need not be valid UTF-8.
  const Json json = to_json(report);
  const std::string words = json.dump(2, ' ', false, Json::error_handler_t::replace);
  // JSON lets DEL and the C1 controls stand, unless it is kept to ASCII.
  const bool is_safe = printable(words, true) == words;
  std::puts((is_safe ? words : json.dump(2, ' ', true, Json::error_handler_t::replace)).c_str());
}

std::string as_utf8(const std::string& bytes) {
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace opdock::cli
