// Random programs against the model. A failure prints its seed and its program.
// OPDOCK_TEST_SEEDS=FIRST:COUNT runs other seeds, or more of them.
#include <cstdlib>
#include <sstream>

#include "operators/backends.hpp"
#include "operators/program.hpp"

namespace opdock::test {
namespace {

using Family = void (*)(Program&);

struct Seeds {
  Seeds() {
    const char* chosen = std::getenv("OPDOCK_TEST_SEEDS");
    char colon = 0;
    if (chosen != nullptr) std::istringstream(chosen) >> first >> colon >> count;
  }

  uint64_t first = 0;
  uint64_t count = 100;
};

class Programs : public BackendTest {
 protected:
  void check(const std::vector<Family>& families, int length = 4) {
    const Seeds seeds;
    int failures = 0;
    for (uint64_t seed = seeds.first; seed < seeds.first + seeds.count && failures < 3; ++seed) {
      Program program(session, seed, GetParam().name.starts_with("simd"));
      try {
        for (int i = 0; i < length; ++i) program.draw.among(families)(program);
        program.finish();
      } catch (const std::exception& error) {
        ++failures;
        ADD_FAILURE() << "seed " << seed << ":\n" << program.listing() << '\n' << error.what();
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Programs, ::testing::ValuesIn(backends_and_targets()),
                         BackendTest::name);

TEST_P(Programs, UnaryOperatorsAndCastsMatchTheModel) { check({add_unary, add_unary, add_cast}); }

TEST_P(Programs, BroadcastingOperatorsMatchTheModel) {
  check({add_binary, add_binary, add_binary, add_binary, add_where});
}

TEST_P(Programs, ViewsMatchTheModel) { check({add_slice, add_rearrangement}); }

TEST_P(Programs, MovementMatchesTheModel) {
  check({add_concat, add_stack, add_gather, add_pad}, 2);
}

TEST_P(Programs, AssignmentsMatchTheModel) { check({add_assignment}, 3); }

TEST_P(Programs, ReductionsMatchTheModel) {
  // A reduction leaves little for the next to do, so each has an input of its own.
  const Family fresh = [](Program& program) {
    program.forget_results();
    program.draw.one_in(5) ? add_softmax(program) : add_reduction(program);
  };
  check({fresh});
}

TEST_P(Programs, MixedChainsMatchTheModel) {
  check({add_unary, add_binary, add_where, add_cast, add_slice, add_slice, add_rearrangement,
         add_rearrangement, add_concat, add_stack, add_gather, add_pad, add_assignment,
         add_reduction, add_softmax},
        6);
}

}  // namespace
}  // namespace opdock::test
