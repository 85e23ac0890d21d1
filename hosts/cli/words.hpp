// Putting names and figures into words, for a terminal.
#pragma once

#include "opdock/cpp/value.hpp"

namespace opdock::cli {

// The bytes of the first character; 0 if that is a control character, or not UTF-8.
size_t printable_start(std::string_view words);
// With all such bytes spelled out, so that a name from a file cannot drive the terminal.
std::string printable(std::string_view words, bool keep_lines = false);
void print_line(std::string_view line = "");
// Under one topic, which only the first has before it.
void print_topic(std::string_view topic, const std::vector<std::string>& lines);
// "a, b, c", in lines that fit a terminal beside a topic.
std::vector<std::string> wrapped(const std::vector<std::string>& items);
// For RuntimeOptions::warn.
void print_warning(void* state, const char* message);

// "1x3x224x224", as --shape takes it, with "?" for an open extent; "scalar" for rank 0.
std::string shape_words(Ints shape);
std::string bytes_words(int64_t bytes);
std::string time_words(double nanoseconds);
// "1 view", "2 views".
std::string count_words(int64_t count, std::string_view noun);

// Of a dispatch record's operand: "int64 1x8x4x4 nhwc on cuda:0".
std::string operand_words(const Value& operand);
// Of a record or one of its candidates: "simd/direct".
std::string kernel_words(const Value& choice);

}  // namespace opdock::cli
