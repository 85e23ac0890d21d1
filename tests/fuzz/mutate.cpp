#include "fuzz/mutate.hpp"

#include <array>
#include <cstring>
#include <numeric>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace opdock::fuzz {
namespace {

bool one_in(uint32_t count, Random& random) { return random() % count == 0; }

std::string mutate_bytes(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

// A small one, or one beside the edge of an integer type or of a product of two.
int64_t edge_number(Random& random) {
  constexpr std::array<uint32_t, 5> kBits{31, 32, 60, 62, 63};
  if (!one_in(3, random)) return static_cast<int64_t>(random() % 10) - 3;
  const uint64_t number = (uint64_t{1} << kBits[random() % kBits.size()]) + random() % 3 - 1;
  return static_cast<int64_t>(one_in(4, random) ? -number : number);
}

std::string mutate_text(std::string words, Random& random) {
  constexpr const char* kDigits = "0123456789";
  const size_t at = words.find_first_of(kDigits, random() % (words.size() + 1));
  if (at == std::string::npos || !one_in(4, random)) return mutate_bytes(std::move(words));
  return words.replace(at, words.find_first_not_of(kDigits, at) - at,
                       std::to_string(edge_number(random)));
}

// The header follows its length, which is the `width` bytes at `at`.
std::string mutate_header(std::string file, size_t at, size_t width, Random& random) {
  uint64_t length = 0;
  if (file.size() >= at + width) std::memcpy(&length, &file[at], width);
  if (length == 0 || length > file.size() - at - width) return mutate_bytes(std::move(file));
  const std::string header = mutate_text(file.substr(at + width, length), random);
  file.replace(at + width, length, header);
  length = header.size();
  std::memcpy(&file[at], &length, width);
  return file;
}

// Each field of a protobuf message, still encoded. None if the bytes are no message.
std::vector<std::string> fields_of(const std::string& message) try {
  std::vector<std::string> fields;
  protozero::pbf_reader reader(message);
  for (size_t start = 0; reader.next();) {
    reader.skip();
    const size_t end = message.size() - reader.length();
    fields.push_back(message.substr(start, end - start));
    start = end;
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string mutate_message(std::string message, Random& random);

std::string mutate_field(const std::string& field, Random& random) {
  protozero::pbf_reader reader(field);
  reader.next();
  std::string mutated;
  protozero::pbf_writer writer(mutated);
  if (reader.has_wire_type(protozero::pbf_wire_type::varint)) {
    writer.add_int64(reader.tag(), one_in(5, random) ? random() % 28 : edge_number(random));
  } else if (reader.has_wire_type(protozero::pbf_wire_type::length_delimited)) {
    const protozero::pbf_tag_type tag = reader.tag();
    writer.add_bytes(tag, mutate_message(reader.get_bytes(), random));
  } else {
    return mutate_bytes(field);
  }
  return mutated;
}

std::string mutate_message(std::string message, Random& random) {
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty() && !message.empty() && message.size() % 8 == 0 && !one_in(4, random)) {
    const int64_t number = edge_number(random);  // it may be a shape, as raw data
    std::memcpy(&message[random() % (message.size() / 8) * 8], &number, 8);
    return message;
  }
  if (fields.empty() || one_in(40, random)) return mutate_bytes(std::move(message));
  // Of two, the longer, which has more in it to change.
  std::string& one = fields[random() % fields.size()];
  std::string& other = fields[random() % fields.size()];
  std::string& field = one.size() >= other.size() ? one : other;
  if (one_in(16, random)) {
    one.clear();
  } else if (one_in(24, random)) {
    one += other;
  } else if (one_in(24, random)) {
    std::swap(one, other);
  } else {
    field = mutate_field(field, random);
  }
  return std::accumulate(fields.begin(), fields.end(), std::string());
}

}  // namespace

std::string mutate(std::string_view target, std::string contents, Random& random) {
  if (one_in(10, random)) return mutate_bytes(std::move(contents));
  if (target == "onnx") return mutate_message(std::move(contents), random);
  if (target == "policy") return mutate_text(std::move(contents), random);
  if (target != "npy") return mutate_header(std::move(contents), 0, 8, random);
  const size_t width = contents.size() > 6 && contents[6] == 1 ? 2 : 4;
  return mutate_header(std::move(contents), 8, width, random);
}

}  // namespace opdock::fuzz
