#include "cli/ports.hpp"

#include <charconv>
#include <map>

#include "cli/words.hpp"

namespace opdock::cli {
namespace {

// Ports whose numbers follow each other.
struct PortRun {
  std::string before, after, type;
  std::string first, last;  // as they are spelled
  int64_t next = -1;
};

}  // namespace

std::vector<std::string> port_lines(const Value& ports,
                                    const std::function<std::string(const Value& port)>& type_of) {
  constexpr const char* kDigits = "0123456789";
  std::vector<PortRun> runs;
  std::map<std::array<std::string, 3>, size_t> latest;
  for (const Value& port : ports.items()) {
    const std::string& name = port["name"].string();
    const size_t begin = std::min(name.find_first_of(kDigits), name.size());
    const size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
    const std::string digits = name.substr(begin, end - begin);
    PortRun own{name.substr(0, begin), name.substr(end), type_of(port), digits, digits};
    int32_t number = 0;
    const bool has_number =
        std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc();
    const auto [known, is_new] = latest.try_emplace({own.before, own.after, own.type}, runs.size());
    if (is_new || !has_number || runs[known->second].next != number) {
      known->second = runs.size();
      runs.push_back(std::move(own));
    }
    runs[known->second].last = digits;
    runs[known->second].next = has_number ? int64_t{number} + 1 : -1;
  }
  std::vector<std::string> lines;
  lines.reserve(runs.size());
  for (const PortRun& run : runs) {
    const std::string numbers =
        run.first == run.last ? run.first : text('{', run.first, "..", run.last, '}');
    lines.push_back(text(run.before, numbers, run.after, ": ", run.type));
  }
  return lines;
}

std::vector<std::string> tensor_lines(const Value& tensors) {
  return port_lines(tensors, [](const Value& tensor) {
    return text(tensor["dtype"].string(), ' ', shape_words(tensor["shape"].ints()));
  });
}

}  // namespace opdock::cli
