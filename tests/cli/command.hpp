// Running the real opdock command.
#pragma once

#include <nlohmann/json.hpp>

#include "onnx/writer.hpp"

namespace opdock::test {

using Json = nlohmann::json;

struct Outcome {
  // Of a command that must have succeeded.
  Json json() const;
  // It ended with this status, and what it printed has each of `parts`: on standard output for
  // status 0, and otherwise on standard error.
  ::testing::AssertionResult is(int expected_status, const Names& parts = {}) const;

  int status = -1;
  std::string out;
  std::string err;
};

// With no environment but the sanitizer's options.
Outcome execute(const std::string& program, const Names& arguments);
std::string contents_of(const std::string& path);
// Sorted; empty if there is no such folder.
Names files_in(const std::string& folder);

class CommandTest : public ::testing::Test {
 protected:
  // Adds --policy if `policy` is not empty.
  Outcome opdock(Names arguments) const;
  std::string save(const OnnxWriter& model) const { return folder.write("m.onnx", model.file()); }
  bool is_loaded(std::string_view plugin) const;

  Session session;
  TempDir folder;
  std::string out = folder / "out";
  std::string program = OPDOCK_COMMAND;
  std::string policy;
};

}  // namespace opdock::test
