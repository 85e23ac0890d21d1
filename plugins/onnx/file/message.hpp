// Reading protobuf from a file that may be damaged. protozero only asserts a field's wire type, so
// this checks it. Every fault is an OD_BAD_FILE error.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <vector>

#include "opdock/cpp/error.hpp"

namespace opdock::onnx {

class Message {
 public:
  // `kind` names the message in errors. Both arguments are borrowed.
  Message(const char* kind, std::string_view bytes)
      : kind_(kind), reader_(bytes.data(), bytes.size()) {}

  // Calls visit(field number) for each field. One that it does not read is skipped.
  template <class Visit>
  void for_each(const Visit& visit) {
    try {
      while (reader_.next()) {
        field_ = reader_.tag();
        const size_t unread = reader_.length();
        visit(field_);
        if (reader_.length() == unread) reader_.skip();
      }
    } catch (const protozero::end_of_buffer_exception&) {
      fail(OD_BAD_FILE, "the ", kind_, " is truncated");
    } catch (const protozero::exception& error) {
      fail(OD_BAD_FILE, "the ", kind_, " is not valid protobuf (", error.what(), ")");
    }
  }

  // These read the current field, inside for_each.
  int64_t integer() { return as(Wire::varint).get_int64(); }
  float real() { return as(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = as(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  // Names cross the C ABI, where a zero byte would cut them short.
  std::string_view name() {
    const std::string_view name = bytes();
    if (name.find('\0') != std::string_view::npos) {
      fail(OD_BAD_FILE, "a name in the ", kind_, " has a zero byte");
    }
    return name;
  }

  // A repeated number may come packed, or one to a field.
  void append_to(std::vector<int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  void append_to(std::vector<float>& values) {
    if (!is_packed()) return values.push_back(real());
    const auto packed = reader_.get_packed_float();
    values.insert(values.end(), packed.begin(), packed.end());
  }
  void append_to(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(as(Wire::fixed64).get_double());
    const auto packed = reader_.get_packed_double();
    values.insert(values.end(), packed.begin(), packed.end());
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool is_packed() const { return reader_.has_wire_type(Wire::length_delimited); }

  protozero::pbf_reader& as(Wire wire) {
    if (!reader_.has_wire_type(wire)) {
      fail(OD_BAD_FILE, "field ", field_, " of the ", kind_, " has wire type ",
           static_cast<int>(reader_.wire_type()), ", not ", static_cast<int>(wire));
    }
    return reader_;
  }

  const char* kind_;
  protozero::pbf_reader reader_;
  uint32_t field_ = 0;
};

}  // namespace opdock::onnx
