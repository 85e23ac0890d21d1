// Each function of functions.inc is called with valid arguments, which it must accept, and then
// with each of them spoiled in each way that its type allows, which it must refuse.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>

#include "faults/stock.hpp"

namespace opdock::test {
namespace {

std::vector<Parameter> parse(std::string_view list) {
  std::vector<Parameter> parameters;
  std::string one;
  int depth = 0;
  for (const char c : list.substr(1)) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (depth > 0 || (depth == 0 && c != ',')) {
      if (c != ' ' || !one.empty()) one += c;
      continue;
    }
    const size_t space = one.rfind(' ');
    parameters.push_back(one.back() == ')'
                             ? Parameter{"a callback*", "callback"}
                             : Parameter{one.substr(0, space), one.substr(space + 1)});
    one.clear();
  }
  return parameters;
}

template <class Result, class... Parameters>
od_error* call_with(Result (*function)(Parameters...), const Argument* arguments) {
  std::tuple<Parameters...> typed;
  std::apply([&](Parameters&... each) { ((each = arguments++->as<Parameters>()), ...); }, typed);
  if constexpr (std::is_same_v<Result, od_error*>) return std::apply(function, typed);
  std::apply(function, typed);
  return nullptr;
}

std::vector<Function> all_functions() {
  struct Row {
    const char* name;
    const char* result;
    const char* parameters;
    od_error* (*call)(const Argument* arguments);
  };
  constexpr Row kRows[] = {
#define OD_FUNCTION(result, name, parameters) \
  {#name, #result, #parameters, [](const Argument* given) { return call_with(od_##name, given); }},
#include "opdock/functions.inc"
#undef OD_FUNCTION
  };
  std::vector<Function> functions;
  for (const Row& row : kRows) {
    functions.push_back(
        {row.name, parse(row.parameters), row.result == std::string_view("od_error*"), row.call});
  }
  return functions;
}

// A way to spoil a valid argument. What it points to is copied to `room` first.
struct Spoiler {
  const char* name;
  std::function<Argument(Argument valid, std::array<uint64_t, 64>& room)> spoil;
};

Spoiler replacing(const char* name, int64_t word) {
  return {name, [=](Argument /*valid*/, auto& /*room*/) { return word; }};
}

Spoiler value_of(const char* name, od_kind kind, int32_t count) {
  return {name, [=](Argument valid, auto& room) {
            return new (room.data()) od_value{valid.as<od_value*>()->key, kind, count, {}};
          }};
}

// Changes one of the two 32-bit fields that a sized struct starts with.
Spoiler with_field(const char* name, size_t index, uint32_t keep, uint32_t set) {
  return {name, [=](Argument valid, auto& room) {
            std::memcpy(room.data(), valid.as<void*>(), *valid.as<uint32_t*>());
            room[0] &= ~(uint64_t{~keep} << 32 * index);
            room[0] |= uint64_t{set} << 32 * index;
            return room.data();
          }};
}

std::vector<Spoiler> spoilers_for(const Parameter& parameter) {
  const std::string& type = parameter.type;
  if (type == "int32_t" || type == "int64_t") return {replacing("negative", -1)};
  if (type == "od_dtype" || type == "od_grad_mode" || type == "od_size_op")
    return {replacing("unknown", 12345)};
  if (parameter.name == "flags") return {replacing("unknown", 1U << 31U)};
  if (type.back() != '*') return {};
  std::vector spoilers{replacing("null", 0)};
  const std::set<std::string> sized_types{"const od_desc*",  "const od_runtime_options*",
                                          "const od_port*",  "const od_thread_pool*",
                                          "const od_offer*", "const od_claim*"};
  if (type == "const od_value*") {
    spoilers.insert(spoilers.end(),
                    {value_of("of an unknown kind", 99, 0), value_of("a null string", OD_STRING, 0),
                     value_of("a null tensor", OD_TENSOR, 0), value_of("null integers", OD_INTS, 1),
                     value_of("null floats", OD_FLOATS, 1), value_of("null items", OD_MAP, 1),
                     value_of("of negative count", OD_TUPLE, -1)});
  } else if (type.ends_with("_def*") || sized_types.contains(type)) {
    spoilers.insert(spoilers.end(),
                    {with_field("of size 0", 0, 0, 0), with_field("of size 8", 0, 0, 8),
                     with_field("of size 20", 0, 0, 20),
                     with_field("with an unknown bit", 1, UINT32_MAX, 1U << 31U)});
  } else if (type.ends_with("* const*") || parameter.name == "targets") {
    spoilers.push_back(
        {"holding null", [](Argument /*valid*/, auto& room) { return room.data(); }});
  }
  return spoilers;
}

// What the functions' comments allow.
const std::set<std::string>& allowed() {
  static const std::set<std::string> kAllowed{
      "runtime_create options null",
      "runtime_create options of size 8",
      "runtime_configure policy_text null",
      "context_set_queue native_queue null",
      "context_finish_profile trace_path null",
      "tensor_create data null",
      "tensor_scalar like null",
      "tensor_wrap state null",
      "tensor_to device null",
      "tensor_to layout null",
      "tensor_set_gradient gradient null",
      "backward upstream null",
      "backward upstream holding null",
      "gradients upstream null",
      "gradients upstream holding null",
      "block_hybridize active negative",
      "block_set_inference_mode active negative",
      "block_set_parameter context null",
      "block_set_parameter tensor null",
      "block_parameter context null",
      "block_set_child child null",
      "block_add_hook hook of size 8",
      "block_summary arguments null",
      "block_trace operators null",
      "trainer_save extra null",
      "trainer_load extra null",
      "register_kernel definition with an unknown bit",  // a later schema version
      "stream_flush outputs holding null",               // there are no frames to give
      "tensor_map desc of size 8",                       // rank 0, as are the next two
      "inference_output desc of size 8",
      "inference_view desc of size 8",
      "inference_decomposes always negative",
      "query_offer offer of size 8",
      "query_decline reason null",
      "block_configure policy_text null",
      "claims_take group negative",
      "claims_decline reason null",
  };
  return kAllowed;
}

class Arguments : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  // Gives the error's message, if there is one.
  std::optional<std::string> attempt(const Function& function, size_t index = 0,
                                     const Spoiler* spoiler = nullptr) const {
    Stock stock(folder_);
    std::vector<Argument> arguments;
    for (const Parameter& parameter : function.parameters)
      arguments.push_back(stock.valid(function, parameter));
    std::array<uint64_t, 64> room{};
    if (spoiler != nullptr) {
      if (arguments[index].word == 0 && function.parameters[index].type.back() == '*')
        return "it is null when valid";
      arguments[index] = spoiler->spoil(arguments[index], room);
    }
    od_error* error = stock.call(function, arguments);
    if (error == nullptr) return std::nullopt;
    EXPECT_FALSE(stock.has_results()) << function.name << " failed, but gave a result";
    const std::string message = od_error_message(error);
    EXPECT_NE(od_error_code(error), OD_OUT_OF_MEMORY) << function.name << ": " << message;
    od_error_release(error);
    return message;
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "opdock-XXXXXX";
};

TEST_F(Arguments, EveryFunctionRefusesEachBadOne) {
  std::set<std::string> accepted;
  for (const Function& function : all_functions()) {
    // These take no more than a handle, and tests/core calls them with null.
    if (function.name.ends_with("_retain") || function.name.ends_with("_release") ||
        function.name == "error_create") {
      continue;
    }
    SCOPED_TRACE(function.name);
    EXPECT_EQ(attempt(function).value_or(""), "");
    const bool answers =
        std::set<std::string>{"registrar", "inference", "query", "claims"}.contains(
            function.parameters[0].name);
    for (size_t i = 0; i < function.parameters.size(); ++i) {
      for (const Spoiler& spoiler : spoilers_for(function.parameters[i])) {
        // The others have no way to refuse, and must only survive.
        const bool can_refuse = function.gives_error || (answers && i > 0);
        if (!attempt(function, i, &spoiler) && can_refuse)
          accepted.insert(function.name + ' ' + function.parameters[i].name + ' ' + spoiler.name);
      }
    }
  }
  for (const std::string& one : accepted) EXPECT_TRUE(allowed().contains(one)) << one;
  for (const std::string& one : allowed()) EXPECT_TRUE(accepted.contains(one)) << one;
}

TEST_F(Arguments, LimitsThatOnlyCCanReachAreNamed) {
  const std::vector<Function> functions = all_functions();
  const auto refusal = [&](const char* name, size_t index, const Spoiler& spoiler) {
    return attempt(*std::ranges::find(functions, name, &Function::name), index, &spoiler)
        .value_or("");
  };
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "from 0 to 2147483647",
                      refusal("stream_push", 3, replacing("", int64_t{1} << 31U)));
  const auto crowded = [](Argument valid, auto& room) {
    auto* space = new (room.data()) od_space_def(*valid.as<od_space_def*>());
    space->device_count = 1025;
    return space;
  };
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "from 0 to 1024",
                      refusal("register_space", 1, {"", crowded}));
}

}  // namespace
}  // namespace opdock::test
