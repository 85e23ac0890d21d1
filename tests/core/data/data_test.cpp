#include "opdock/data.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>

#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

class Data : public ::testing::Test {
 protected:
  static Numbers joined(Epoch epoch) {
    Numbers all;
    for (const Value& batch : epoch) {
      const Numbers part = values(batch["x"].tensor());
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }
  static Value sample(int64_t index) { return Value::map({named("x", scalar(index))}); }

  Session session;
};

TEST_F(Data, ArraysAndSamplesComeInTheSameOrderWithAnyWorkers) {
  const DataLoader arrays(Value::map({named("x", iota(10))}), {.batch_size = 4, .shuffle = true});
  const DataLoader samples(10, sample, {.batch_size = 4, .shuffle = true, .workers = 2});
  EXPECT_EQ(arrays.size(), 3);
  const Numbers order = joined(arrays.epoch(5));
  EXPECT_TRUE(std::ranges::is_permutation(order, values(iota(10))));
  EXPECT_NE(joined(arrays.epoch(6)), order);
  EXPECT_EQ(joined(samples.epoch(5)), order);
  EXPECT_EQ(joined(samples.epoch(5, 1)), Numbers(order.begin() + 4, order.end()));
}

TEST_F(Data, SamplesMayReuseOneBuffer) {
  const auto refill = [](int64_t index) {
    thread_local float buffer = 0;
    buffer = static_cast<float>(index);
    return Value::map({named("x", wrap(Desc(DType::kFloat32, Shape{1}), &buffer))});
  };
  for (const int32_t workers : {0, 2}) {
    const DataLoader loader(10, refill, {.batch_size = 4, .workers = workers});
    EXPECT_EQ(joined(loader.epoch(0)), values(iota(10)));
  }
}

TEST_F(Data, BatchesGoToADeviceAndComeFromOne) {
  const Session device(kLoadLate);
  const Numbers order = joined(DataLoader(10, sample, {.shuffle = true}).epoch(0));
  const LoaderOptions options{.batch_size = 4, .shuffle = true, .workers = 2, .device = "late:0"};
  const auto arrays = [&](const char* home) {
    return DataLoader(Value::map({named("x", iota(10).to_device(home))}), options);
  };
  for (const DataLoader& loader : {arrays("cpu"), arrays("late:0"), {10, sample, options}}) {
    EXPECT_EQ(loader.epoch(0).next()["x"].tensor().device(), "late:0");
    EXPECT_EQ(joined(loader.epoch(0)), order);
  }
}

TEST_F(Data, AWorkersErrorNamesItsSampleAndUsesUpOneBatch) {
  const auto faulty = [](int64_t index) {
    if (index == 1) fail(OD_BAD_FILE, "it is torn");
    return sample(index);
  };
  Epoch epoch = DataLoader(4, faulty, {.batch_size = 2, .workers = 2}).epoch(0);
  EXPECT_TRUE(fails([&] { epoch.next(); }, OD_BAD_FILE, {"sample 1: it is torn"}));
  EXPECT_EQ(joined(std::move(epoch)), (Numbers{2, 3}));
}

TEST_F(Data, WorkersStayWithinTheirWindowAndTheLastOwnerFreesTheDataSet) {
  const auto fetched = std::make_shared<std::atomic<int>>(0);
  {
    Epoch epoch = DataLoader(1000, [fetched](int64_t) { return Value(++*fetched); },
                             {.workers = 2, .prefetch = 3})
                      .epoch(0);
    epoch.next();
    EXPECT_EQ(fetched.use_count(), 2);
  }
  EXPECT_EQ(fetched.use_count(), 1);
  EXPECT_LE(*fetched, 1 + 2 * 3);
}

TEST_F(Data, AForkedChildFinishesAnEpochWithoutItsParentsWorkers) {
  std::atomic<bool> is_held = true;
  std::atomic<bool> has_begun = false;
  // The worker waits here, so it holds none of the runtime's locks during the fork.
  const auto held = [&](int64_t index) {
    for (has_begun = true; is_held;) usleep(100);
    return sample(index);
  };
  Epoch epoch = DataLoader(3, held, {.workers = 1}).epoch(0);
  while (!has_begun) usleep(100);
  const pid_t child = fork();
  is_held = false;
  const bool is_whole = joined(std::move(epoch)) == Numbers{0, 1, 2};
  if (child == 0) _exit(is_whole ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_TRUE(is_whole);
  EXPECT_EQ(status, 0);
}

TEST_F(Data, RefuseADefinitionWithoutDataAndAnotherRuntimesContext) {
  auto definition = sized<od_loader_def>();
  od_loader* raw = nullptr;
  EXPECT_TRUE(fails(
      [&] { check(od_get_api(), od_loader_create(session.context.get(), &definition, &raw)); },
      OD_INVALID_ARGUMENT, {"either arrays or a fetch function"}));
  Epoch epoch = DataLoader(iota(3)).epoch(0);
  const Session other;
  EXPECT_TRUE(fails([&] { epoch.next(); }, OD_INVALID_ARGUMENT, {"another runtime"}));
}

}  // namespace
}  // namespace opdock::test
