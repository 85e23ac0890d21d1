#include <cstring>

#include "support/support.hpp"

namespace opdock::test {
namespace {

od_code code_of(od_error* error) {
  const od_code code = od_error_code(error);
  od_error_release(error);
  return code;
}

template <class Result, class... Parameters>
void call_with_zeros(const char* name, Result (*function)(Parameters...)) {
  if constexpr (std::is_same_v<Result, od_error*>) {
    od_error* error = function(Parameters{}...);
    EXPECT_NE(error, nullptr) << name;
    od_error_release(error);
  } else {
    function(Parameters{}...);
  }
}

TEST(CAbi, EveryFunctionSurvivesNullArguments) {
#define OD_FUNCTION(result, name, parameters) call_with_zeros(#name, od_get_api()->name);
#include "opdock/functions.inc"
#undef OD_FUNCTION
}

TEST(CAbi, AFailedCallLeavesItsResultsUntouched) {
  const Session session;
  const Tensor x = iota(2);
  const std::array<od_tensor*, 2> inputs{x.get(), nullptr};
  od_tensor* output = x.get();
  const od_operator* add = session.context.op("add");
  od_context* context = session.context.get();
  EXPECT_EQ(code_of(od_call(context, add, inputs.data(), 2, nullptr, 0, &output, 1)),
            OD_INVALID_ARGUMENT);
  EXPECT_EQ(code_of(od_call(context, add, inputs.data(), -1, nullptr, 0, &output, 1)),
            OD_INVALID_ARGUMENT);
  EXPECT_EQ(code_of(od_call(context, add, inputs.data(), 1, nullptr, 3, &output, 1)),
            OD_INVALID_ARGUMENT);
  EXPECT_EQ(code_of(od_tensor_create(context, 12345, 0, nullptr, nullptr, &output)), OD_WRONG_TYPE);
  EXPECT_EQ(output, x.get());
}

TEST(CAbi, StructsMayBeShorterOrLongerThanTheRuntimes) {
  struct Longer {
    od_runtime_options known;
    uint64_t unknown;
  } options{};
  std::memset(&options, 0xff, sizeof options);
  options.known.struct_size = offsetof(od_runtime_options, policy_file);
  options.known.flags = OD_RUNTIME_NO_ENVIRONMENT | OD_RUNTIME_NO_BUNDLED_PLUGINS;
  const auto create = [&] {
    od_runtime* runtime = nullptr;
    const od_code code = code_of(od_runtime_create(&options.known, &runtime));
    od_runtime_release(runtime);
    return code;
  };
  EXPECT_EQ(create(), 0);
  options.known = {
      sizeof options, options.known.flags, nullptr, "nonsense", nullptr, nullptr, nullptr, nullptr};
  EXPECT_EQ(create(), OD_BAD_FILE);
  options.known.struct_size = 0;
  EXPECT_EQ(create(), OD_INVALID_ARGUMENT);
}

TEST(CAbi, AValueThatContainsItselfIsRefused) {
  od_value list{nullptr, OD_LIST, 1, {}};
  list.as.items = &list;
  od_value copy{};
  EXPECT_EQ(code_of(od_value_copy(&list, &copy)), OD_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace opdock::test
